// Cuts a work into kernels. Most need one. Each pass takes what one kernel can do, and leaves the
// rest to load what that stored and to compute the other pointwise steps again.
#include <algorithm>

#include "tensor/fuser/kernels.h"
#include "tensor/fuser/reduction_schedule.h"

namespace heddle::tensors {
namespace {

/// How far a kernel gets with a step.
enum class Progress : std::uint8_t { done, partial, none };

/// `own` is for the reductions that have the direction, and `crossing` for those across it.
std::vector<Progress> progress_of(const Work& work, Direction direction, Progress own,
                                  Progress crossing) {
  std::vector<Progress> progress;
  for (const Expression::Step& step : work.expression.steps) {
    const Direction its = work.directions[progress.size()];
    const bool crosses = its == direction.crossed() && !step.gives_position();
    Progress reached = step.reduction == nullptr ? Progress::done
                       : its == direction        ? own
                       : crosses                 ? crossing
                                                 : Progress::none;
    for_each_operand(step, Expression::Use::Source::step, [&](int earlier) {
      if (progress[earlier] != Progress::done) reached = Progress::none;
    });
    progress.push_back(reached);
  }
  return progress;
}

/// The steps that a kernel stores or reduces. One that splits its rows stores nothing for them.
std::vector<bool> roots_of(const Work& work, const std::vector<Progress>& progress,
                           Direction direction, bool splits) {
  std::vector<bool> roots(progress.size());
  for (std::size_t i = 0; i < roots.size(); ++i)
    roots[i] = work.expression.steps[i].reduction != nullptr && progress[i] != Progress::none;
  for (std::size_t i = 0; i < work.arrays.size(); ++i) {
    const int step = work.expression.arrays[i].stored;
    const AxisSet span = work.arrays[i].span;
    if (step != Expression::kNone && progress[step] == Progress::done &&
        (span == direction.both() || (span == direction.kept && !splits))) {
      roots[step] = true;
    }
  }
  return roots;
}

/// The schedule for all that a kernel might take.
ReductionSchedule schedule_for(const Target& target, const Work& work, Direction direction) {
  // Partial results for a few rows would be as large as the rows.
  constexpr std::int64_t kFewestRowsToCross = 16;
  const bool may_cross = count_along(work.space, direction.kept) >= kFewestRowsToCross;
  const std::vector<Progress> progress =
      progress_of(work, direction, Progress::done, may_cross ? Progress::partial : Progress::none);
  return choose_schedule(target, work.only(roots_of(work, progress, direction, false)), direction);
}

/// That of a reduction which waits for no other; one along the rows of memory if there is one, as
/// its kernel may take the others too.
ReductionSchedule next_schedule(const Target& target, const Work& work) {
  std::optional<ReductionSchedule> chosen;
  std::vector<Direction> tried;
  for (std::size_t i = 0; i < work.directions.size(); ++i) {
    const Direction direction = work.directions[i];
    if (work.expression.steps[i].reduction == nullptr || std::ranges::count(tried, direction) > 0 ||
        progress_of(work, direction, Progress::done, Progress::none)[i] == Progress::none) {
      continue;
    }
    tried.push_back(direction);
    ReductionSchedule schedule = schedule_for(target, work, direction);
    if (schedule.teams.along) return schedule;
    if (!chosen) chosen = std::move(schedule);
  }
  // A core is slow to walk down columns. It goes along the rows, and adds each to a row of sums.
  constexpr std::int64_t kMostInCache = 1 << 16;
  const Direction down = chosen->direction;
  if (target.has(Feature::serial_blocks) && !chosen->sweeps_again && tried.size() == 1 &&
      count_along(work.space, down.both()) > kMostInCache &&
      count_along(work.space, down.kept) > target.subgroup_size) {
    ReductionSchedule across = schedule_for(target, work, down.crossed());
    if (across.crosses) return across;
  }
  return std::move(*chosen);
}

/// One kernel with reductions, taken out of the `rest`.
class Pass {
 public:
  Pass(const Stream& stream, Work& rest)
      : stream_(stream),
        rest_(rest),
        schedule_(next_schedule(stream.device().target(), rest)),
        progress_(progress_of(rest, schedule_.direction,
                              schedule_.runs > 1 ? Progress::partial : Progress::done,
                              schedule_.crosses ? Progress::partial : Progress::none)),
        kernel_(rest) {}

  void launch() {
    take_stores();
    for (int i = 0; i < std::ssize(progress_); ++i) {
      if (progress_[i] == Progress::partial) leave_partials(i);
    }
    const std::vector<bool> needed = rest_.expression.needed_by(rest_.expression.stored_steps());
    for (int i = 0; i < std::ssize(progress_); ++i) {
      if (needed[i] && progress_[i] == Progress::done &&
          rest_.expression.steps[i].reduction != nullptr)
        leave_totals(i);
    }
    launch_reduction(stream_, kernel_.pruned(), schedule_);
  }

 private:
  void take_stores() {
    const std::vector<bool> roots =
        roots_of(rest_, progress_, schedule_.direction, schedule_.runs > 1);
    for (int i = 0; i < std::ssize(rest_.arrays); ++i) {
      const int step = rest_.expression.arrays[i].stored;
      if (step == Expression::kNone) continue;
      const bool is_taken = roots[step] && progress_[step] == Progress::done;
      (is_taken ? rest_ : kernel_).expression.arrays[i].stored = Expression::kNone;
      if (is_taken) rest_.load_instead(step, i);
    }
  }

  /// Has the kernel store a step in new memory, and gives the rest's array for that.
  int store_in_scratch(int step, AxisSet span, std::int64_t sets) {
    Work::Array array{.strides = Strides(kernel_.space.size()), .span = span};
    std::int64_t count = 1;
    for (auto axis = schedule_.order.rbegin(); axis != schedule_.order.rend(); ++axis) {
      if ((span & axis_bit(*axis)) == 0) continue;
      array.strides[*axis] = count;
      count *= kernel_.space[*axis];
    }
    const DType dtype = kernel_.expression.steps[step].written;
    array.buffer = stream_.allocate(dtype, count * sets);
    const int own = kernel_.add_array(dtype, array);
    kernel_.expression.arrays[own].stored = step;
    array.strides.resize(rest_.space.size(), sets > 1 ? count : 0);
    return rest_.add_array(dtype, std::move(array));
  }

  void leave_totals(int step) {
    rest_.load_instead(step, store_in_scratch(step, schedule_.direction.kept, 1));
  }

  /// The rest reduces the sets of partial results, along an axis of their own.
  void leave_partials(int step) {
    const std::int64_t sets = schedule_.crosses ? schedule_.crossing_teams() : schedule_.runs;
    if (sets > 1 && rest_.space.size() == kernel_.space.size()) {
      rest_.space.push_back(sets);
      for (Work::Array& array : rest_.arrays) array.strides.push_back(0);
    }
    Direction& direction = rest_.directions[step];
    direction.reduced = sets > 1 ? axis_bit(kernel_.space.size()) : 0;

    std::vector<Expression::Step>& steps = kernel_.expression.steps;
    std::vector<int> parts{step};
    if (steps[step].gives_position()) {
      parts.insert(parts.begin(), static_cast<int>(steps.size()));
      steps.push_back(steps[step]);
      steps.back().operands.pop_back();
      kernel_.directions.push_back(kernel_.directions[step]);
    }
    steps[parts[0]].written = steps[step].result;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const DType dtype = steps[parts[i]].written;
      const int array = store_in_scratch(parts[i], direction.kept, sets);
      rest_.expression.steps[step].operands[i] = {Expression::Use::Source::array, array, dtype,
                                                  dtype};
    }
  }

  const Stream& stream_;
  Work& rest_;
  const ReductionSchedule schedule_;
  const std::vector<Progress> progress_;
  Work kernel_;
};

}  // namespace

void launch_passes(const Stream& stream, Work work) {
  for (work = work.pruned(); work.has_reductions(); work = work.pruned())
    Pass(stream, work).launch();
  std::vector<AxisSet> spans;
  for (std::size_t i = 0; i < work.arrays.size(); ++i) {
    if (work.expression.arrays[i].is_stored() &&
        std::ranges::count(spans, work.arrays[i].span) == 0)
      spans.push_back(work.arrays[i].span);
  }
  for (const AxisSet span : spans) {
    std::vector<bool> roots(work.directions.size());
    for (std::size_t i = 0; i < work.arrays.size(); ++i) {
      const int step = work.expression.arrays[i].stored;
      if (step != Expression::kNone && work.arrays[i].span == span) roots[step] = true;
    }
    launch_pointwise(stream, work.only(roots), span);
  }
}

}  // namespace heddle::tensors
