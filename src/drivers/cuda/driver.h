#pragma once

#include "runtime/driver.h"

namespace heddle::drivers {

/// NVIDIA GPUs, through the driver API, which is loaded at first use.
runtime::Backend cuda_backend();

}  // namespace heddle::drivers
