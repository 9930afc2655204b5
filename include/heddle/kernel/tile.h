// A block's matrices, and a product of them that runs on every device. All of the block's threads
// must reach each call.
#pragma once

#include <functional>
#include <memory>

#include <heddle/kernel/matrix.h>
#include <heddle/kernel/view.h>

namespace heddle::kernel {

/// A matrix in shared memory, laid out as the device multiplies best.
SharedTile make_shared_tile(DType dtype, int rows, int columns, Location at = {});

/// Fills `tile` with the part of a matrix that starts at that row and column, converted to the
/// tile's dtype, and with zeros outside the matrix.
void load_tile(const SharedTile& tile, const InView<Dynamic>& matrix, const Operand<>& row,
               const Operand<>& column);

/// A factor of `Tile::add_product`.
struct Factor {
  Factor(SharedTile tile, bool transposed = false)
      : tile(std::move(tile)), transposed(transposed) {}

  SharedTile tile;
  bool transposed;
};
inline Factor transposed(const SharedTile& tile) { return {tile, true}; }

/// A matrix of sums, spread over the registers of the block's threads. It starts at zero, and
/// copies of it share its elements.
class Tile {
 public:
  /// Called for each of a thread's elements, with its i32 place in the tile.
  template <class Result>
  using Visitor =
      std::function<Result(const Value& element, const Value& row, const Value& column)>;

  /// The dtype is f32, f64, i32 or i64. A thread holds at most 256 elements.
  Tile(int rows, int columns, DType dtype = DType::f32, Location at = {});

  int rows() const;
  int columns() const;

  /// Adds `a` times `b`, whose elements are converted to the tile's dtype. It has a barrier before
  /// it reads them and another after, so they can be loaded again at once.
  ///
  /// Two factors of f16, or two of bf16, go through the device's matrix instructions if the sums
  /// are f32, the inner size is a multiple of 16, and each subgroup can have a multiple of 16 rows
  /// by 8 columns (16 on AMD).
  void add_product(const Factor& a, const Factor& b, Location at = {}) const;

  void for_each(const Visitor<void>& visit) const;
  /// Replaces each element.
  void transform(const Visitor<Value>& function) const;
  /// Writes the part of a matrix that starts at that row and column, converted to its dtype and cut
  /// at its edges.
  void store(const InOutView<Dynamic>& matrix, const Operand<>& row, const Operand<>& column) const;

 private:
  struct State;
  detail::Anchor anchor_;
  std::shared_ptr<const State> state_;
};

}  // namespace heddle::kernel
