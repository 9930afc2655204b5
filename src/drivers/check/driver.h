#pragma once

#include "runtime/driver.h"

namespace heddle::drivers {

/// GPUs that exist only as an interpreter, which throws `KernelError` from the launch of a kernel
/// that does something wrong. Device 0 is like Hopper. Device 1 has subgroups of 64 and no
/// features.
runtime::Backend check_backend();

/// The same interpreter for any target whose subgroups have at most 64 threads.
std::unique_ptr<runtime::Driver> check_driver(Target target);

}  // namespace heddle::drivers
