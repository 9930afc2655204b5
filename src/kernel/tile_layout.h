// Which thread holds which elements of a `Tile`.
#pragma once

#include <vector>

#include <heddle/kernel/hopper.h>

namespace heddle::kernel {

/// Each thread holds every pairing of its rows and its columns.
struct Spread {
  /// The widest instructions that the arrangement suits. It suits those before them as well.
  enum class Unit : std::uint8_t { thread, subgroup, warpgroup };

  Unit unit;
  /// As i32. With `Unit::thread` they may lie past the tile; else they come in pairs, in the order
  /// of an `mma` fragment.
  std::vector<Value> rows;
  std::vector<Value> columns;
  /// With matrix instructions: where each of the subgroup's 16 rows and 8 columns start.
  std::vector<Value> row_starts{};
  std::vector<Value> column_starts{};
};

Spread spread_tile(int rows, int columns, DType dtype);

/// This thread's number in its block, and how many there are.
Value thread_number();
int thread_count();

}  // namespace heddle::kernel
