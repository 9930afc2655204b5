#include "drivers/check/deadlock.h"

#include <algorithm>

#include "drivers/check/mbarriers.h"
#include "drivers/check/ordering.h"
#include "drivers/check/warpgroups.h"

namespace heddle::drivers::check {
namespace {

using ir::Op;

/// Threads that wait at one instruction.
struct Waiter {
  Stamp stamp;
  std::string what;
};

Step step_of(Subgroup& subgroup, const Strand& strand) {
  Grid& grid = subgroup.block.cluster.grid;
  const Instruction* at = &grid.program.instructions[strand.at];
  if (!strand.blocked && strand.idle_loop != nullptr) at = strand.idle_loop;
  if (subgroup.held_at != nullptr) at = subgroup.held_at;
  return {grid, subgroup.block, subgroup, subgroup.frame, at, strand.lanes};
}

/// Reports an operation at which the step waits for a thread that has gone past it, if it is one.
void check_reachable(const Step& step) {
  const Stamp waiter = step.stamp(first(step.lanes));
  const auto check = [&](std::span<Subgroup> partners) {
    for (const Subgroup& other : partners) {
      if (other.live != other.present)
        fail_unreached(waiter, other, first(other.present & ~other.live));
    }
  };
  if (step.instruction->form != Form::collective) return;
  check({&step.subgroup, 1});
  for (const Strand& other : step.subgroup.strands) {
    if (other.lanes != step.lanes && other.blocked &&
        step.grid.program.instructions[other.at].form == Form::collective)
      fail_unreached(waiter, step.subgroup, first(other.lanes));
  }
  if (step.op() == Op::barrier) check(step.block.subgroups);
  if (step.op() != Op::cluster_barrier) return;
  for (Block& block : step.block.cluster.blocks) check(block.subgroups);
}

std::string describe_spin(const Step& step) {
  const auto polls = [](const ir::Region& region) { return ir::contains(region, Op::atomic); };
  const std::vector<Thread>& threads = step.subgroup.threads;
  const Thread* thread = threads.empty() ? nullptr : &threads[first(step.lanes)];
  if (thread == nullptr || thread->polled == nullptr ||
      std::ranges::none_of(step.instruction->node->regions, polls))
    return "repeats a loop that changes nothing";
  return fmt::format("spins on {}, which no thread can change",
                     describe(step.grid, *thread->polled, thread->polled_offset));
}

std::string describe_wait(Step& step) {
  if (step.instruction->form == Form::collective && step.lanes != step.subgroup.present)
    return fmt::format("waits at a {} for the rest of its subgroup", ir::info(step.op()).name);
  switch (step.op()) {
    case Op::while_:
      return describe_spin(step);
    case Op::named_barrier: {
      const std::int64_t id = step.index(0, 0);
      return fmt::format("waits at named barrier {}, which lacks {} of {} threads", id,
                         step.block.named_barriers[id].missing_threads, step.attribute(0));
    }
    case Op::mbarrier_wait:
      return MBarrierUse(step, step.lanes, 0, step.block.rank).describe_wait();
    case Op::mbarrier_arrive:
    case Op::mbarrier_expect:
    case Op::tensor_load:
    case Op::cluster_send:
      return fmt::format("runs {} on an uninitialised mbarrier", ir::info(step.op()).name);
    case Op::register_budget:
      return fmt::format("waits for {} registers, which no warpgroup gives up", step.attribute(0));
    default:
      return fmt::format("waits at a {}", ir::info(step.op()).name);
  }
}

[[noreturn]] void fail_apart(const Stamp& waiter, const Subgroup& other, int lane,
                             std::string_view fate) {
  const Grid& grid = other.block.cluster.grid;
  const runtime::ThreadPlace place = grid.place(other.now.of_lane(lane));
  grid.fail(waiter,
            fmt::format("is at a {} that not all threads reach: thread ({}) of block ({}) {}",
                        grid.operation(waiter), fmt::join(place.thread, ", "),
                        fmt::join(place.block, ", "), fate));
}

}  // namespace

void fail_unreached(const Stamp& waiter, const Subgroup& other, int lane) {
  std::string fate = (other.live & only(lane)) != 0 ? "goes another way" : "has ended";
  if (other.held_at != nullptr) {
    const Location where = other.held_at->node->location;
    fate = fmt::format("is at the one at {}:{}", where.file, where.line);
  }
  fail_apart(waiter, other, lane, fate);
}

void fail_other_trip(const Stamp& waiter, const Subgroup& other, int lane) {
  fail_apart(waiter, other, lane, "comes to it on another trip of a loop");
}

void fail_deadlock(std::span<Cluster* const> clusters, std::int64_t unstarted) {
  constexpr std::size_t kMostWaiters = 4;
  std::vector<Waiter> waiters;
  const auto note = [&](Step step) {
    check_reachable(step);
    const Stamp stamp = step.stamp(first(step.lanes));
    const auto same_site = [&](const Waiter& other) { return other.stamp.site == stamp.site; };
    if (waiters.size() < kMostWaiters && std::ranges::none_of(waiters, same_site))
      waiters.push_back({stamp, describe_wait(step)});
  };
  for (Cluster* cluster : clusters) {
    for (Block& block : cluster->blocks) {
      check_warpgroups(block);
      for (Subgroup& subgroup : block.subgroups) {
        for (const Strand& strand : subgroup.strands) note(step_of(subgroup, strand));
      }
    }
  }
  const Grid& grid = clusters[0]->grid;
  std::string problem = "is in a deadlock: it " + waiters[0].what;
  for (const Waiter& waiter : std::span(waiters).subspan(1))
    problem += fmt::format("; {} {}", grid.describe(waiter.stamp), waiter.what);
  if (unstarted > 0) {
    problem += fmt::format("; {} more blocks cannot start, as the device holds {} at once",
                           unstarted, clusters.size() * clusters[0]->blocks.size());
  }
  grid.fail(waiters[0].stamp, problem);
}

void check_end(Block& block) {
  check_warpgroups(block);
  if (block.visitors.empty()) return;
  synchronize(block);
  const Grid& grid = block.cluster.grid;
  for (const auto& [agent, visit] : block.visitors) {
    if (unaware_of(block.subgroups[0], only(0), visit) == 0) continue;
    grid.fail(visit, fmt::format("runs {}, which may still be using the shared memory of block "
                                 "({}) when it ends; that block must wait for it",
                                 grid.operation(visit), fmt::join(block.index, ", ")));
  }
}

}  // namespace heddle::drivers::check
