#include "tensor/fuser/reduction_schedule.h"

#include <algorithm>
#include <bit>

#include "base/math.h"

namespace heddle::tensors {
namespace {

using Role = Stages::Role;
using Source = Expression::Use::Source;

constexpr int kReductionThreads = 256;
constexpr int kLargestTeam = 512;
// Each thread reads this many subgroups' totals at most.
constexpr int kMostSubgroups = 32;
// Up to here, one kernel serves every length and alignment.
constexpr std::int64_t kFewElements = 1024;
// A GPU's thread needs several loads in flight to hide their latency.
constexpr int kLoadsInFlight = 4;
// Of a thread's 128 registers, those that may hold a row between sweeps.
constexpr int kRowRegisters = 64;
constexpr int kMostChunks = 8;
// The most steps times elements that a thread's code spells out.
constexpr int kMostUnrolled = 1024;
// The bounds of a run, in trips of a thread's loop. Fewer would not pay for a second pass, and more
// would let the rounding error of a running sum grow.
constexpr std::int64_t kFewestTrips = 8;
constexpr std::int64_t kMostTrips = 4096;
constexpr std::int64_t kMostCrossingTrips = 256;
// For each processor. Every one leaves a set of partial results.
constexpr std::int64_t kCrossingBlocks = 4;
// Splitting a softmax takes five kernels, and one block gets through this much in the same time.
constexpr std::int64_t kMostForOneBlock = 1 << 17;
// Up to here, columns fill the device better in narrow blocks than by a second pass.
constexpr std::int64_t kMostForNarrowBlocks = 1 << 23;
// Enough elements to pay for handing a task to another core.
constexpr std::int64_t kTaskElements = 16384;

int power_of_two_above(std::int64_t count, int most) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(count, 1, most)));
}

class Scheduler {
 public:
  Scheduler(const Target& target, const Work& work, Direction direction)
      : target_(target),
        work_(work),
        stages_(work, direction),
        rows_(count_along(work.space, direction.kept)),
        elements_(count_along(work.space, direction.reduced)) {
    schedule_.direction = direction;
    schedule_.order = work.memory_order(direction.both(), /*follow_stores=*/false);
    teams_.along = lies_along(work, direction);
    kept_ = loops_over(work, schedule_.order, direction.kept);
    reduced_ = loops_over(work, schedule_.order, direction.reduced);
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      const Role role = stages_.step_roles[i];
      schedule_.sweeps_again |= stages_.sweeps[i] > (role == Role::row ? 1 : 0);
      reduces_rows_ |= role == Role::row && steps_[i].reduction != nullptr;
      schedule_.crosses |= role == Role::column;
    }
  }

  ReductionSchedule choose() {
    if (target_.has(Feature::serial_blocks)) {
      choose_for_cpu();
    } else {
      choose_for_gpu();
    }
    choose_runs();
    if (schedule_.runs > 1 && reduces_rows_) schedule_.crosses = false;
    choose_parts();
    return std::move(schedule_);
  }

 private:
  const Axes& fast() const { return teams_.along ? reduced_ : kept_; }
  const Axes& slow() const { return teams_.along ? kept_ : reduced_; }
  std::int64_t pieces_of(const Axes& axes) const {
    const std::int64_t count = &axes == &kept_ ? rows_ : elements_;
    if (&axes != &fast() || count == 0) return count;
    const std::int64_t run = axes.back().size;
    return count / run * ceil_div(run, schedule_.lanes * schedule_.spread);
  }
  std::int64_t row_blocks() const { return ceil_div(pieces_of(kept_), schedule_.teams_a_block()); }

  void choose_for_cpu() {
    schedule_.spread = teams_.block = target_.subgroup_size;
    // Gathers are better than vectors that are mostly empty.
    if (rows_ * elements_ > kFewElements && fast().back().size < schedule_.spread / 2 &&
        slow().back().size > fast().back().size && reduces_rows_) {
      teams_.along = !teams_.along;
    }
    schedule_.crosses &= teams_.along;
  }

  void choose_for_gpu() {
    teams_.block = kReductionThreads;
    if (rows_ * elements_ <= kFewElements) {
      teams_.team = teams_.along ? target_.subgroup_size : 8;
      teams_.block = teams_.along ? kReductionThreads / 4 : kReductionThreads;
      teams_.chunks = std::ssize(steps_) > 2 ? 1 : kLoadsInFlight;
    } else {
      choose_lanes();
      choose_team();
    }
    if (!teams_.along && shared_bytes() > target_.shared_bytes) {
      schedule_.lanes = 1;
      choose_team();
      if (shared_bytes() > target_.shared_bytes) teams_ = {false, 1, kReductionThreads};
    }
    schedule_.crosses &= teams_.along && teams_.resident;
  }

  /// Several, if they make whole pieces and whole accesses of an array.
  void choose_lanes() {
    const Axis& axis = fast().back();
    int widest = 2;
    for (std::size_t i = 0; i < work_.arrays.size(); ++i) {
      if (stages_.roles[i] == Role::element && work_.arrays[i].buffer.defined() &&
          axis.strides[i] == 1)
        widest = std::max(widest, size_of(work_.expression.arrays[i].dtype));
    }
    const int lanes = kAccessBytes / widest;
    const std::span<const Axis> outer(fast().begin(), fast().end() - 1);
    for (std::size_t i = 0; i < work_.arrays.size() && axis.size % lanes == 0; ++i) {
      if (has_vectors(work_, i, axis, {outer, slow()}, lanes)) schedule_.lanes = lanes;
    }
  }

  void choose_team() {
    const int lanes = schedule_.lanes;
    const std::int64_t pieces = pieces_of(reduced_);
    const int subgroup = target_.subgroup_size;
    // Across the rows, neighbouring teams take neighbouring pieces, and must cover whole lines.
    const bool wants_depth = schedule_.sweeps_again || rows_ * elements_ <= kMostForNarrowBlocks;
    const int narrowest =
        teams_.along ? 1 : power_of_two_above(pieces_of(kept_), wants_depth && lanes > 1 ? 8 : 32);
    const int most_threads = teams_.along ? kLargestTeam : kReductionThreads / narrowest;
    const int largest = std::min({most_threads, target_.max_block_threads,
                                  kMostSubgroups * std::max(1, subgroup / narrowest)});
    // A few threads cover a line of memory, but those of a short row would spend longer sharing.
    const int smallest =
        !teams_.along
            ? 1
            : power_of_two_above(ceil_div(pieces, stores_elements() ? 2 : kLoadsInFlight), 8);
    const int unrolled = std::max(1, kMostUnrolled / (lanes * static_cast<int>(steps_.size())));
    const int most_chunks =
        std::min({kMostChunks, unrolled, kRowRegisters / (lanes * registers_an_element())});

    teams_.resident = (schedule_.sweeps_again || (schedule_.crosses && teams_.along)) &&
                      pieces <= std::int64_t{largest} * most_chunks;
    if (teams_.resident) {
      const int usual = std::min(most_chunks, 16 / lanes);
      teams_.team = std::max(smallest, power_of_two_above(ceil_div(pieces, usual), largest));
      teams_.chunks = static_cast<int>(ceil_div(pieces, teams_.team));
    } else {
      const int usual = kLoadsInFlight * (lanes == 1 && teams_.along ? 2 : 1);
      teams_.chunks = std::clamp(std::min(usual / loaded_arrays(), unrolled / 4), 1, usual);
      const int share = teams_.along ? teams_.chunks : 16;
      const int most = schedule_.sweeps_again ? largest : std::min(largest, kReductionThreads);
      teams_.team = std::max(smallest, power_of_two_above(ceil_div(pieces, share), most));
      teams_.chunks =
          std::min(teams_.chunks, power_of_two_above(ceil_div(pieces, teams_.team), usual));
    }
    teams_.block = std::max(teams_.team, kReductionThreads);
  }

  bool stores_elements() const {
    for (std::size_t i = 0; i < work_.arrays.size(); ++i) {
      if (stages_.roles[i] == Role::element && work_.expression.arrays[i].is_stored()) return true;
    }
    return false;
  }

  int loaded_arrays() const { return whole_loads(work_, schedule_.direction.both()); }

  /// For what outlives the sweep that computes it.
  int registers_an_element() const {
    std::vector<int> words(steps_.size() + work_.arrays.size());
    const auto keep = [&](std::size_t i, DType dtype) { words[i] = size_of(dtype) > 4 ? 2 : 1; };
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      const Role role = stages_.step_roles[i];
      if (role == Role::column) keep(i, steps_[i].result);
      const int sweep = stages_.sweeps[i] - (role == Role::row ? 1 : 0);
      for_each_operand(steps_[i], Source::step, [&](int step) {
        if (stages_.step_roles[step] == Role::element && stages_.sweeps[step] < sweep)
          keep(step, steps_[step].written);
      });
      for_each_operand(steps_[i], Source::array, [&](int array) {
        if (stages_.roles[array] == Role::element && sweep > 0)
          keep(steps_.size() + array, work_.expression.arrays[array].dtype);
      });
    }
    int total = 0;
    for (const int count : words) total += count;
    return std::max({total, loaded_arrays(), 2});
  }

  /// For teams across the rows. Those along them need a few words.
  int shared_bytes() const {
    int bytes = 0;
    for (const Expression::Step& step : steps_) {
      if (step.reduction != nullptr)
        bytes += size_of(step.result) + (step.gives_position() ? 8 : 0);
    }
    return teams_.team == 1 ? 0 : bytes * teams_.block * schedule_.lanes;
  }

  void choose_runs() {
    const bool serial = target_.has(Feature::serial_blocks);
    const int step = teams_.team * teams_.chunks;
    const std::int64_t trips = ceil_div(pieces_of(reduced_), step);
    const std::int64_t blocks =
        schedule_.crosses ? ceil_div(rows_, kMostCrossingTrips) : row_blocks();
    const std::int64_t wanted = ceil_div(target_.processors * (serial ? 4 : 32), blocks);
    const std::int64_t fewest = serial ? kTaskElements / schedule_.spread : kFewestTrips;
    const std::int64_t run_trips = std::clamp(ceil_div(trips, wanted), fewest, kMostTrips);
    const std::int64_t block_elements = trips * teams_.chunks * teams_.block * schedule_.lanes;
    const bool is_starved = 2 * blocks <= target_.processors && block_elements > kMostForOneBlock;
    const bool splits =
        trips > kMostTrips || (trips > 2 * run_trips && (!schedule_.sweeps_again || is_starved));
    schedule_.runs = splits ? ceil_div(trips, run_trips) : 1;
    schedule_.run_pieces = (splits ? run_trips : trips) * step;
  }

  void choose_parts() {
    const bool serial = target_.has(Feature::serial_blocks);
    if (schedule_.crosses) {
      const std::int64_t even = ceil_div(row_blocks(), target_.processors * kCrossingBlocks);
      schedule_.trips = std::clamp(even, kFewestTrips, kMostCrossingTrips);
    } else if (serial) {
      const std::int64_t row = std::max<std::int64_t>(schedule_.run_pieces, 1) * schedule_.spread;
      schedule_.trips = ceil_div(kTaskElements, row);
    }
    schedule_.parts = ceil_div(row_blocks(), schedule_.trips);
  }

  const Target& target_;
  const Work& work_;
  const std::vector<Expression::Step>& steps_ = work_.expression.steps;
  const Stages stages_;
  const std::int64_t rows_;
  const std::int64_t elements_;
  Axes kept_;
  Axes reduced_;
  bool reduces_rows_ = false;
  ReductionSchedule schedule_;
  Teams& teams_ = schedule_.teams;
};

}  // namespace

Stages::Stages(const Work& work, Direction direction) {
  const Expression& expression = work.expression;
  // Where a row has one element or none, no stride tells the two kinds of array apart.
  const bool has_elements = count_along(work.space, direction.reduced) > 1;
  for (std::size_t i = 0; i < work.arrays.size(); ++i) {
    const int step = expression.arrays[i].stored;
    const bool is_flat = (varying_axes(work.arrays[i].strides) & direction.reduced) == 0;
    if (step != Expression::kNone && expression.steps[step].reduction != nullptr) {
      roles.push_back(work.directions[step] == direction ? Role::row : Role::column);
    } else {
      roles.push_back(has_elements && is_flat ? Role::row : Role::element);
    }
  }
  for (std::size_t i = 0; i < expression.steps.size(); ++i) {
    const Expression::Step& step = expression.steps[i];
    Role role = Role::row;
    int sweep = 0;
    for_each_operand(step, Source::array, [&](int array) { role = std::min(role, roles[array]); });
    for_each_operand(step, Source::step, [&](int earlier) {
      role = std::min(role, step_roles[earlier]);
      sweep = std::max(sweep, sweeps[earlier]);
    });
    if (step.reduction != nullptr) {
      role = work.directions[i] == direction ? Role::row : Role::column;
      sweep += role == Role::row ? 1 : 0;
    }
    step_roles.push_back(role);
    sweeps.push_back(sweep);
  }
}

bool lies_along(const Work& work, Direction direction) {
  if (direction.kept == 0) return true;
  const int innermost = work.memory_order(direction.both(), /*follow_stores=*/false).back();
  return (direction.reduced & axis_bit(innermost)) != 0;
}

ReductionSchedule choose_schedule(const Target& target, const Work& work, Direction direction) {
  return Scheduler(target, work, direction).choose();
}

std::pair<Nest, Nest> nests_of(const Work& work, const ReductionSchedule& schedule) {
  Axes kept = loops_over(work, schedule.order, schedule.direction.kept);
  Axes reduced = loops_over(work, schedule.order, schedule.direction.reduced);
  // A row of one element gets unit strides, and its result must not make a class of that.
  for (std::size_t i = 0; i < work.arrays.size(); ++i) {
    const int step = work.expression.arrays[i].stored;
    if (schedule.direction.reduced == 0 && step != Expression::kNone &&
        work.expression.steps[step].reduction != nullptr) {
      reduced.back().strides[i] = 0;
    }
  }
  if (schedule.teams.along)
    return {Nest::slow(kept), Nest::fast(work, reduced, kept, schedule.lanes, schedule.spread)};
  return {Nest::fast(work, kept, reduced, schedule.lanes, schedule.spread), Nest::slow(reduced)};
}

}  // namespace heddle::tensors
