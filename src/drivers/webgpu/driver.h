#pragma once

#include "runtime/driver.h"

namespace heddle::drivers {

/// WGSL through wgpu-native, with one device for each Vulkan adapter.
runtime::Backend webgpu_backend();

}  // namespace heddle::drivers
