#pragma once

#include <vector>

#include "ir/kernel.h"

namespace heddle::drivers::check {

/// For each value of the kernel: whether it can affect when the `while_` ends, or what it does to
/// memory and to other threads. A trip that changes no memory and none of these will repeat for
/// ever. Registers that the loop declares are left out, as each trip has its own.
std::vector<bool> steering_values(const ir::Kernel& kernel, const ir::Node& loop);

}  // namespace heddle::drivers::check
