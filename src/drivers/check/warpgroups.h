// The operations that all four subgroups of a warpgroup must run. None of them waits for the others
// to come, so each is held against what the first to get there ran.
#pragma once

#include "drivers/check/machine.h"

namespace heddle::drivers::check {

/// The subgroups of the step's warpgroup. Throws `KernelError` if the block ends within it.
std::span<Subgroup> warpgroup(const Step& step);

/// Notes that the subgroup runs such an operation. Throws `KernelError` if another of its warpgroup
/// ran a different one in its place.
void keep_in_step(const Step& step);

/// Throws `KernelError` if threads of the block have ended without one that their warpgroup ran.
void check_warpgroups(const Block& block);

}  // namespace heddle::drivers::check
