// Ways of sharing work among the threads of a launch.
#pragma once

#include <functional>

#include "libs/family.h"

namespace heddle::libs {

/// One thread for each cell of a matrix.
struct Cells {
  static constexpr int kThreads = 256;

  /// Adds the grid's arguments, and gives the size of the launch.
  static kernel::LaunchOptions bind(Arguments& arguments, std::int64_t rows, std::int64_t columns);
  /// The whole of a kernel's body, for a cell's i32 row and i64 column.
  static void each(
      const Inputs& inputs,
      const std::function<void(const kernel::Value& row, const kernel::Value& column)>& body);
};

/// A scalar's sum or maximum over the block, given to every thread. The block is whole subgroups,
/// and all its threads reach this once.
kernel::Value block_reduce(const kernel::Value& value, kernel::Combine how);

}  // namespace heddle::libs
