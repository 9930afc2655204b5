// Barriers that hold whole subgroups.
#include "drivers/check/deadlock.h"
#include "drivers/check/operations.h"
#include "drivers/check/ordering.h"

namespace heddle::drivers::check::operations {
namespace {

/// Adds the subgroup to the barrier's phase. The hardware counts arrivals as they come, so each
/// must follow all those of the phase before, or the order of running would choose its partners.
void join_phase(const Step& step, NamedBarrier& barrier, std::int64_t id) {
  for (const Stamp& other : barrier.earlier) {
    // The subgroup arrives as one, so it is enough that one of its threads knows.
    if (unaware_of(step.subgroup, step.lanes, other) != step.lanes) continue;
    step.fail(0,
              "arrives at named barrier {} with no wait for the phase before, so it may take the "
              "place of {}; count every thread that takes part, or use another barrier",
              id, step.grid.describe(other));
  }
  Stamp arrival = step.stamp();
  for (const Stamp& other : barrier.arrivals) {
    if (other.thread != arrival.thread) continue;
    step.fail(0,
              "arrives at named barrier {} twice in one phase, first at {}; wait for the other "
              "threads in between",
              id, step.grid.describe(other));
  }
  arrival.channel = kNamedBarrier;
  arrival.time = ++step.subgroup.named_arrivals;
  learn(step.subgroup, step.lanes, arrival);
  barrier.arrivals.push_back(arrival);
}

}  // namespace

void subgroup_barrier(Step& step) { synchronize(step.subgroup); }

void barrier(Step& step) {
  std::vector<Subgroup*>& waiting = step.block.at_barrier;
  if (!waiting.empty()) {
    const Subgroup& other = *waiting[0];
    if (other.held_at != step.instruction) fail_unreached(step.stamp(), other, 0);
    if (other.trip(*step.instruction) != step.subgroup.trip(*step.instruction))
      fail_other_trip(step.stamp(), other, 0);
  }
  step.hold();
  waiting.push_back(&step.subgroup);
  if (waiting.size() < step.block.subgroups.size()) return;
  synchronize(step.block);
  for (Subgroup* subgroup : waiting) subgroup->held_at = nullptr;
  waiting.clear();
}

void cluster_barrier(Step& step) {
  Cluster& cluster = step.block.cluster;
  step.hold();
  if (++cluster.at_barrier < cluster.blocks.size() * step.block.subgroups.size()) return;
  cluster.at_barrier = 0;
  Knowledge all;
  for (Block& block : cluster.blocks) {
    synchronize(block);
    all.join(release(block.subgroups[0], block.subgroups[0].present));
  }
  for (Block& block : cluster.blocks) {
    for (Subgroup& subgroup : block.subgroups) {
      acquire(subgroup, subgroup.present, all);
      subgroup.held_at = nullptr;
    }
  }
}

void named_barrier(Step& step) {
  const std::int64_t id = step.index(0, 0);
  const std::int64_t threads = step.attribute(0);
  const int size = step.grid.program.target.subgroup_size;
  for_each_lane(step.lanes, [&](int lane) {
    if (step.index(0, lane) != id)
      step.fail(lane, "names barrier {} where lane 0 names {}; a subgroup must agree",
                step.index(0, lane), id);
  });
  if (id < 1 || id > 15) step.fail(0, "names barrier {}, which is not from 1 to 15", id);
  if (threads % size != 0)
    step.fail(0, "waits for {} threads, which are not whole subgroups of {}", threads, size);

  NamedBarrier& barrier = step.block.named_barriers[id];
  if (barrier.missing_threads == 0)
    barrier = {.missing_threads = threads, .earlier = std::move(barrier.arrivals)};
  join_phase(step, barrier, id);
  const Stamp& opener = barrier.arrivals[0];
  const std::int64_t agreed = step.grid.program.instructions[opener.site].node->attributes[0];
  if (threads != agreed) {
    step.fail(0, "counts {} threads at named barrier {}, but {} counts {}", threads, id,
              step.grid.describe(opener), agreed);
  }
  barrier.gathered.join(release(step.subgroup, step.lanes));
  if (step.attribute(1) != 0) {
    step.hold();
    barrier.waiting.push_back(&step.subgroup);
  }
  barrier.missing_threads -= size;
  if (barrier.missing_threads > 0) return;
  for (Subgroup* subgroup : barrier.waiting) {
    acquire(*subgroup, subgroup->present, barrier.gathered);
    subgroup->held_at = nullptr;
  }
}

}  // namespace heddle::drivers::check::operations
