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

/// The sum, least or largest of the values of each `team` neighbours, for all of them. `team` is a
/// power of two, up to the subgroup's size.
kernel::Value across_team(int team, const kernel::Value& own, kernel::Combine how);

/// Sums each of `own` over the subgroup, in about one shuffle each. `take` is then called for some
/// of the sums in each lane, with a sum's i32 place in `own`; `counts` is true once for each place.
void sum_each(std::vector<kernel::Value> own,
              const std::function<void(const kernel::Value& place, const kernel::Value& sum,
                                       const kernel::Value& counts)>& take);

}  // namespace heddle::libs
