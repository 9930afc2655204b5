#include "drivers/check/ordering.h"

#include <limits>

namespace heddle::drivers::check {
namespace {

std::uint64_t block_agent(const Stamp& stamp) { return stamp.agent(kAllOfBlock, stamp.rank()); }

bool covers(const Clock& clock, const Stamp& stamp, int subgroup_size) {
  if (clock.at(stamp.agent()) >= stamp.time) return true;
  return stamp.channel == kThread &&
         (clock.at(stamp.agent(kAllOfSubgroup, stamp.thread & -subgroup_size)) >= stamp.time ||
          clock.at(block_agent(stamp)) >= stamp.time);
}

Lanes uncovered(const Subgroup& subgroup, Lanes lanes, const Stamp& stamp,
                Clock Knowledge::* clock) {
  const int size = subgroup.block.cluster.grid.program.target.subgroup_size;
  if (lanes == 0 || covers(subgroup.known.*clock, stamp, size)) return 0;
  for_each_lane(lanes & subgroup.know_more, [&](int lane) {
    if (covers(subgroup.threads[lane].known.*clock, stamp, size)) lanes &= ~only(lane);
  });
  return lanes;
}

void include(const Subgroup& subgroup, Knowledge& knowledge, std::uint64_t agent, Time time) {
  knowledge.ordered.raise(agent, time);
  if (subgroup.block.cluster.blocks.size() > 1) knowledge.visible.raise(agent, time);
}

/// What every thread of the subgroup knows, its barriers included.
Knowledge common_knowledge(const Subgroup& subgroup) {
  Knowledge all = subgroup.known;
  include(subgroup, all, block_agent(subgroup.now), subgroup.block_synced);
  include(subgroup, all, subgroup.now.agent(kAllOfSubgroup, subgroup.now.thread),
          subgroup.itself_synced);
  return all;
}

/// Sets the subgroup's later accesses apart from those so far.
void tick(Subgroup& subgroup) {
  Cluster& cluster = subgroup.block.cluster;
  if (cluster.time == std::numeric_limits<Time>::max()) {
    fail<UnsupportedError>("kernel {}: check cannot count past {} synchronisations in a block",
                           cluster.grid.program.kernel.name, cluster.time);
  }
  subgroup.now.time = ++cluster.time;
}

void pool_knowledge(Subgroup& subgroup) {
  for_each_lane(std::exchange(subgroup.know_more, 0), [&](int lane) {
    subgroup.known.join(std::exchange(subgroup.threads[lane].known, {}));
  });
}

}  // namespace

Lanes unaware_of(const Subgroup& subgroup, Lanes lanes, const Stamp& stamp) {
  if (is_behind_barrier(subgroup, stamp)) return 0;
  const int lane = stamp.thread - subgroup.now.thread;
  if (stamp.channel == kThread && stamp.cluster == subgroup.now.cluster && lane >= 0 &&
      lane < subgroup.frame.width)
    lanes &= ~only(lane);
  return uncovered(subgroup, lanes, stamp, &Knowledge::ordered);
}

Lanes unfenced_from(const Subgroup& subgroup, Lanes lanes, const Stamp& stamp) {
  return uncovered(subgroup, lanes, stamp, &Knowledge::fenced);
}

Lanes blind_to(const Subgroup& subgroup, Lanes lanes, const Stamp& stamp) {
  if (subgroup.block.cluster.blocks.size() == 1 || in_one_block(stamp, subgroup.now)) return 0;
  return uncovered(subgroup, lanes, stamp, &Knowledge::visible);
}

Knowledge release(Subgroup& subgroup, Lanes lanes) {
  Knowledge all = common_knowledge(subgroup);
  for_each_lane(lanes & subgroup.know_more,
                [&](int lane) { all.join(subgroup.threads[lane].known); });
  const Stamp& now = subgroup.now;
  if (lanes == subgroup.present) {
    include(subgroup, all, now.agent(kAllOfSubgroup, now.thread), now.time);
  } else {
    for_each_lane(lanes,
                  [&](int lane) { include(subgroup, all, now.of_lane(lane).agent(), now.time); });
  }
  tick(subgroup);
  return all;
}

void acquire(Subgroup& subgroup, Lanes lanes, const Knowledge& knowledge) {
  if (lanes == subgroup.present) return subgroup.known.join(knowledge);
  subgroup.know_more |= lanes;
  for_each_lane(lanes, [&](int lane) { subgroup.thread(lane).known.join(knowledge); });
}

void learn(Subgroup& subgroup, Lanes lanes, const Stamp& stamp) {
  Knowledge news;
  news.ordered.raise(stamp.agent(), stamp.time);
  acquire(subgroup, lanes, news);
}

void fence_proxies(Subgroup& subgroup, Lanes lanes) {
  acquire(subgroup, lanes, {.fenced = common_knowledge(subgroup).ordered});
  subgroup.know_more |= lanes;
  for_each_lane(lanes, [&](int lane) {
    Knowledge& own = subgroup.thread(lane).known;
    own.fenced.join(own.ordered);
    own.fenced.raise(subgroup.now.of_lane(lane).agent(), subgroup.now.time);
  });
  tick(subgroup);
}

void synchronize(Subgroup& subgroup) {
  pool_knowledge(subgroup);
  subgroup.itself_synced = subgroup.now.time;
  tick(subgroup);
}

void synchronize(Block& block) {
  Knowledge all;
  for (Subgroup& subgroup : block.subgroups) {
    pool_knowledge(subgroup);
    all.join(subgroup.known);
  }
  const Time synced = block.cluster.time;
  for (Subgroup& subgroup : block.subgroups) {
    subgroup.known = all;
    subgroup.block_synced = synced;
    tick(subgroup);
  }
}

}  // namespace heddle::drivers::check
