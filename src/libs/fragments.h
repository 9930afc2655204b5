// Matrices in the registers of a subgroup, for `kernel::mma`, and the tiles that they come from.
#pragma once

#include <array>
#include <functional>

#include "libs/family.h"

namespace heddle::libs {

inline constexpr int kWarp = 32;
inline constexpr int kWarpgroupThreads = 4 * kWarp;
inline constexpr int kWarpRows = 16;

/// The K of one `mma`.
inline int mma_depth(DType dtype) { return std::max(8, 32 / size_of(dtype)); }

/// A tile [side, K], or if `transposed` [K, side]. Factors of f32 are both so, or neither is.
struct FactorTile {
  kernel::SharedTile tile;
  bool transposed = false;

  static kernel::TileLayout layout(DType dtype, int side, int depth, bool transposed);

  FactorTile stage(const kernel::Operand<>& index) const { return {tile.stage(index), transposed}; }
  /// `count` places along the side.
  kernel::SharedTile part(const kernel::Operand<>& first, int count) const {
    return transposed ? tile.columns(first, count) : tile.rows(first, count);
  }

  /// The left operand of an `mma`: 16 places of the side from `first`, and K from `k`.
  kernel::Value left(const kernel::Value& first, const kernel::Operand<>& k) const;
  /// The right operands of two, for 8 places each.
  std::array<kernel::Value, 2> right(const kernel::Value& first, const kernel::Operand<>& k) const;
};

/// Leaves other dtypes than f32 alone. The tensor cores would truncate, which biases every product
/// towards zero.
kernel::Value rounded_to_tf32(const kernel::Value& x);

/// Sums of 16 rows are kept as an `Accumulator` keeps a subgroup's. This is the row of a register.
inline kernel::Value fragment_row(int index) {
  return (kernel::lane_index() >> 2) + index / 2 % 2 * 8;
}
/// `count` consecutive registers as a vector.
kernel::Value get_vector(const kernel::Registers& registers, int first, int count);
void set_vector(const kernel::Registers& registers, int first, const kernel::Value& vector);

/// Adds `a * b` to the 8 columns of `sums` from `column`.
void add_product(const kernel::Registers& sums, int column, const kernel::Value& a,
                 const kernel::Value& b);

/// Where 16 bytes of a tile come from.
struct Piece {
  kernel::Value index;
  kernel::Value valid;
};
/// The row is i32, and the column i64.
using PieceFinder = std::function<Piece(const kernel::Value& row, const kernel::Value& column)>;

/// Has the block start copying a tile from `memory`, with zeros for pieces that are not valid.
void copy_tile(const kernel::SharedTile& tile, const kernel::In<kernel::Dynamic>& memory,
               const PieceFinder& find);

/// A row and a column, as i32.
using Corner = std::array<kernel::Value, 2>;

/// The same from `begin` of a matrix with whole vectors, with zeros from `end` on. To spread the
/// copies among other work, call it for each `part` of `parts`.
void copy_matrix(const kernel::SharedTile& tile, const Array& matrix, const Corner& begin,
                 const Corner& end, int part = 0, int parts = 1);

}  // namespace heddle::libs
