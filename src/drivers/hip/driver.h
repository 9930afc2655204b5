#pragma once

#include "runtime/driver.h"

namespace heddle::drivers {

/// AMD GPUs, through ROCm's HIP runtime and hiprtc, which are loaded at first use.
runtime::Backend hip_backend();

}  // namespace heddle::drivers
