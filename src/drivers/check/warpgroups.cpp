#include "drivers/check/warpgroups.h"

#include <algorithm>

#include "drivers/check/deadlock.h"
#include "drivers/check/fragments.h"
#include "drivers/check/operations.h"

namespace heddle::drivers::check {

std::span<Subgroup> warpgroup(const Step& step) {
  const std::span rest = std::span(step.block.subgroups).subspan(step.subgroup.index & -kWarpgroup);
  if (rest.size() < kWarpgroup || std::popcount(rest[kWarpgroup - 1].present) != kWarp) {
    step.fail(0, "runs {} in a warpgroup that lacks some of its {} threads",
              ir::info(step.op()).name, kWarpgroup * kWarp);
  }
  return rest.first(kWarpgroup);
}

void keep_in_step(const Step& step) {
  const Subgroup& subgroup = step.subgroup;
  const int leader = warpgroup(step)[0].index;
  std::deque<WarpgroupStep>& begun = step.block.warpgroup_steps[leader];
  const int member = subgroup.index - leader;
  const std::uint64_t trip = subgroup.trip(*step.instruction);
  auto next = std::ranges::partition_point(
      begun, [&](const WarpgroupStep& each) { return each.ran[member]; });
  if (next == begun.end()) next = begun.insert(next, {step.stamp(), trip});
  if (next->opener.site != step.stamp().site) fail_unreached(next->opener, subgroup, 0);
  if (next->trip != trip) fail_other_trip(next->opener, subgroup, 0);
  if (next->ran.set(member).all()) begun.pop_front();
}

void check_warpgroups(const Block& block) {
  for (const auto& [leader, begun] : block.warpgroup_steps) {
    for (const WarpgroupStep& step : begun) {
      for (int member = 0; member < kWarpgroup; ++member) {
        const Subgroup& subgroup = block.subgroups[leader + member];
        const Lanes ended = subgroup.present & ~subgroup.live;
        if (!step.ran[member] && ended != 0) fail_unreached(step.opener, subgroup, first(ended));
      }
    }
  }
}

void operations::register_budget(Step& step) {
  const int budget = step.subgroup.register_budget;
  const int more = static_cast<int>(step.attribute(0)) - budget;
  const bool grows = step.attribute(1) != 0;
  if (grows ? more < 0 : more > 0) {
    step.fail(0, "{} its registers from {} to {}; call {}_registers", grows ? "grows" : "shrinks",
              budget, step.attribute(0), grows ? "shrink" : "grow");
  }
  if (!std::exchange(step.subgroup.awaits_registers, true)) keep_in_step(step);
  if (more > step.block.spare_registers) {
    step.blocked = step.lanes;
    return;
  }
  step.subgroup.awaits_registers = false;
  step.block.spare_registers -= more;
  step.subgroup.register_budget += more;
  ++step.grid.changes;
}

}  // namespace heddle::drivers::check
