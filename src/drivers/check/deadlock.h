// The messages for threads that can never go on.
#pragma once

#include "drivers/check/machine.h"

namespace heddle::drivers::check {

/// Throws `KernelError`: `waiter` is at an operation that a lane of `other` does not come to.
[[noreturn]] void fail_unreached(const Stamp& waiter, const Subgroup& other, int lane);
/// Likewise, for one that the lane comes to on another trip of a loop.
[[noreturn]] void fail_other_trip(const Stamp& waiter, const Subgroup& other, int lane);

/// Throws `KernelError`, saying who waits on what. `unstarted` blocks have found no room.
[[noreturn]] void fail_deadlock(std::span<Cluster* const> clusters, std::int64_t unstarted);

/// Throws `KernelError` if something may still be using the shared memory of a block that has
/// ended, or only a part of a warpgroup ran one of its operations.
void check_end(Block& block);

}  // namespace heddle::drivers::check
