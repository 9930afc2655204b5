// Barriers that hold whole subgroups.
#include "drivers/check/deadlock.h"
#include "drivers/check/operations.h"
#include "drivers/check/ordering.h"

namespace heddle::drivers::check::operations {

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
  if (barrier.missing_threads == 0) barrier = {threads, step.stamp()};
  const std::int64_t agreed =
      step.grid.program.instructions[barrier.opener.site].node->attributes[0];
  if (threads != agreed) {
    step.fail(0, "counts {} threads at named barrier {}, but {} counts {}", threads, id,
              step.grid.describe(barrier.opener), agreed);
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
