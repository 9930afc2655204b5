#pragma once

#include "runtime/driver.h"

namespace heddle::drivers {

/// GPUs that exist only as an interpreter, which throws `KernelError` from the launch of a kernel
/// that does something wrong. Device 0 is like Hopper. Device 1 is like AMD's CDNA, with
/// subgroups of 64.
runtime::Backend check_backend();

/// The same interpreter for any target whose subgroups have at most 64 threads.
std::unique_ptr<runtime::Driver> check_driver(Target target);

}  // namespace heddle::drivers
