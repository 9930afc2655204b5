// How a kernel with reductions shares out its work.
//
// The kept axes give the rows, and the reduced ones each row's elements. A team of threads takes a
// row, or one run of a long row. The kernel sweeps the row once for each stage of reductions that
// depend on one another, and once more for the stores that need the last.
#pragma once

#include "tensor/fuser/loops.h"

namespace heddle::tensors {

/// What a kernel is specialised on.
struct Teams {
  /// Whether pieces lie along a row. If not, a piece holds one element of neighbouring rows.
  bool along = true;
  int team = 1;
  int block = 1;
  int chunks = 1;  ///< The pieces that a thread loads at a time.
  /// Whether those are all of its share, which then stays in registers between the sweeps.
  bool resident = false;
  auto operator<=>(const Teams&) const = default;
};

struct ReductionSchedule {
  Direction direction;
  Dims order;  ///< Of its axes, outermost first.
  Teams teams;
  int lanes = 1;
  int spread = 1;
  /// Past one, the reductions give partial results, which nothing in the kernel may use.
  std::int64_t runs = 1;
  std::int64_t run_pieces = 0;
  /// A block takes `trips` pieces of rows for each of its teams, and `parts` blocks take them all.
  std::int64_t trips = 1;
  std::int64_t parts = 1;
  /// Whether the kernel can also reduce across the rows. Each team gives a partial result.
  bool crosses = false;
  /// Whether the steps use a reduction's result at each element.
  bool sweeps_again = false;

  int teams_a_block() const { return teams.block / (teams.team * spread); }
  std::int64_t crossing_teams() const { return parts * teams_a_block(); }
};

/// Whether the direction reduces the axis along which the work's memory lies.
bool lies_along(const Work& work, Direction direction);

/// The work's reductions have the direction, or cross it.
ReductionSchedule choose_schedule(const Target& target, const Work& work, Direction direction);

/// The nests of the rows and of the elements.
std::pair<Nest, Nest> nests_of(const Work& work, const ReductionSchedule& schedule);

/// When and where a kernel has each value.
struct Stages {
  /// Where an array has its elements.
  enum class Role : std::uint8_t {
    element,
    row,
    column,  ///< It takes the partial results of a reduction across the rows.
  };

  Stages(const Work& work, Direction direction);

  std::vector<Role> roles;
  /// For each step: the same, and how many sweeps must have ended before it is known.
  std::vector<Role> step_roles;
  std::vector<int> sweeps;
  auto operator<=>(const Stages&) const = default;
};

/// Arrays that take partial results have the strides of one set of them, and the sets follow one
/// another.
void launch_reduction(const Stream& stream, const Work& work, const ReductionSchedule& schedule);

}  // namespace heddle::tensors
