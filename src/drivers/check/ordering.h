// Happens-before. A barrier costs one time for the whole block or subgroup, and clocks carry only
// what is ordered by finer means.
#pragma once

#include "drivers/check/machine.h"

namespace heddle::drivers::check {

/// Whether a barrier of the subgroup or of its block has come since the access.
inline bool is_behind_barrier(const Subgroup& subgroup, const Stamp& stamp) {
  if (stamp.channel != kThread || !in_one_block(stamp, subgroup.now)) return false;
  return stamp.time <= subgroup.block_synced ||
         (stamp.time <= subgroup.itself_synced &&
          static_cast<unsigned>(stamp.thread - subgroup.now.thread) <
              static_cast<unsigned>(subgroup.frame.width));
}

/// Those of `lanes` that the access does not happen before.
Lanes unaware_of(const Subgroup& subgroup, Lanes lanes, const Stamp& stamp);
/// Those of `lanes` for which no `fence_async` has come since the access.
Lanes unfenced_from(const Subgroup& subgroup, Lanes lanes, const Stamp& stamp);
/// Those of `lanes` that may not see a write to a buffer, though it happens before.
Lanes blind_to(const Subgroup& subgroup, Lanes lanes, const Stamp& stamp);

/// All that the threads know and have done.
Knowledge release(Subgroup& subgroup, Lanes lanes);
void acquire(Subgroup& subgroup, Lanes lanes, const Knowledge& knowledge);
/// Tells the threads that the stamp's channel has reached its time.
void learn(Subgroup& subgroup, Lanes lanes, const Stamp& stamp);
/// Puts a `fence_async` after all that each of the threads knows and has done.
void fence_proxies(Subgroup& subgroup, Lanes lanes);

/// Orders all that its threads have done before all that they will do.
void synchronize(Subgroup& subgroup);
void synchronize(Block& block);

}  // namespace heddle::drivers::check
