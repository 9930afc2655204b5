// Which thread holds which elements of a `Tile`.
#pragma once

#include <vector>

#include <heddle/kernel/hopper.h>

namespace heddle::kernel {

/// Each thread holds every pairing of its rows and its columns.
struct Spread {
  /// The instructions that the arrangement suits. Each suits `thread` as well, and `warpgroup`
  /// suits `subgroup`. `square` is for `mfma` and `wmma`.
  enum class Unit : std::uint8_t { thread, subgroup, warpgroup, square };

  Unit unit;
  /// As i32. With `Unit::thread` they may lie past the tile; else they come in the order of the
  /// instruction's fragments.
  std::vector<Value> rows;
  std::vector<Value> columns;
  /// With matrix instructions: where each of the subgroup's 16 rows and 8 or 16 columns start.
  std::vector<Value> row_starts{};
  std::vector<Value> column_starts{};
};

/// Whether the target has `mfma` or `wmma`.
bool has_square_matrices();

Spread spread_tile(int rows, int columns, DType dtype);

/// This thread's number in its block, and how many there are.
Value thread_number();
int thread_count();

}  // namespace heddle::kernel
