// Tiles in shared memory, the subgroup's matrix instructions, and copies that run behind a thread.
#pragma once

#include <heddle/kernel/memory.h>

namespace heddle::kernel {

/// How a matrix lies in shared memory. Addresses, tensor maps and wgmma descriptors all derive
/// from it.
///
/// The columns are cut into panels `swizzle_bytes` wide, which follow one another. Within a panel
/// the 16-byte pieces of each row are permuted, so that a column of them touches every bank.
struct TileLayout {
  DType dtype;
  int rows;
  int columns;
  int swizzle_bytes = 128;  ///< 32, 64 or 128; or 0 for plain rows.

  int panel_columns() const {
    return swizzle_bytes == 0 ? columns : swizzle_bytes / size_of(dtype);
  }
  int bytes() const { return rows * columns * size_of(dtype); }
  friend bool operator==(const TileLayout&, const TileLayout&) = default;
};

/// A matrix in shared memory, or a part of one.
class SharedTile {
 public:
  /// Allocates `stages` tiles; this is the first. A swizzled tile has a multiple of 8 rows and
  /// whole panels.
  explicit SharedTile(const TileLayout& layout, int stages = 1, Location at = {});

  const TileLayout& layout() const { return layout_; }
  const InOut<Dynamic>& memory() const { return memory_; }

  /// The same part of a later stage.
  SharedTile stage(const Operand<>& index) const;
  /// `first` is a multiple of 8.
  SharedTile rows(const Operand<>& first, int count) const;
  /// Whole panels: `first` is a multiple of `layout().panel_columns()`.
  SharedTile columns(const Operand<>& first, int count) const;

  /// The index in `memory()` of an element. The 16 bytes from a multiple of 16 are consecutive.
  Value index(const Operand<>& row, const Operand<>& column) const;
  /// Elements from one panel to the next.
  int panel_step() const { return panel_step_; }

 private:
  SharedTile(const SharedTile& whole, const TileLayout& layout, const Value& offset);

  TileLayout layout_;
  InOut<Dynamic> memory_;
  Value start_;
  int panel_step_;
  int stage_step_;
};

// These need `Feature::subgroup_matrix`. Fragments are laid out as for PTX's `mma.sync`.

/// `a * b + c`, for `a` 16 x K and `b` K x 8.
///
///     a               b         c       K
///     f16x8, bf16x8   4 lanes   f32x4   16
///     f32x4           2 lanes   f32x4   8     as tf32: the low 13 bits are ignored
///     i8x16           8 lanes   i32x4   32
///     f64x4           2 lanes   f64x4   8
///     f64             f64       f64x2   4     `a` has only 8 rows
Value mma(const Operand<>& a, const Operand<>& b, const Operand<>& c);
/// Loads 1, 2 or 4 matrices of 8 rows of 16 bytes from shared memory, into 32 bits each. Thread
/// `8 * m + r` gives the index of row `r` of matrix `m`. Only 16-bit elements can be transposed.
Value load_matrices(const In<Dynamic>& shared, const Operand<>& index, int count,
                    bool transposed = false);
/// The reverse. Needs `Feature::tensor_copy`.
void store_matrices(const InOut<Dynamic>& shared, const Operand<>& index, const Operand<>& value,
                    bool transposed = false);

// These need `Feature::async_copy`.

/// Starts copying 4, 8 or 16 aligned bytes from a buffer to shared memory, or zeros unless `valid`.
void copy_async(const InOut<Dynamic>& shared, const Operand<>& shared_index,
                const In<Dynamic>& source, const Operand<>& source_index, int bytes,
                const Operand<>& valid = true);
/// Makes a group of this thread's copies since the last one.
void copy_commit(Location at = {});
/// Waits until at most `pending` of its latest groups are unfinished.
void copy_wait(int pending = 0, Location at = {});

}  // namespace heddle::kernel
