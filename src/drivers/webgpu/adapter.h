// The adapters of this machine, and a device on one of them.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "codegen/wgsl.h"
#include "drivers/webgpu/api.h"

namespace heddle::drivers::webgpu {

/// How many there are. Throws `DeviceError` where there is none.
int count_adapters();

/// A compiled shader.
struct Pipeline {
  codegen::WgslProgram program;  ///< Without its source.
  Owned<WGPUBindGroupLayout, &Api::BindGroupLayoutRelease> layout;
  Owned<WGPUComputePipeline, &Api::ComputePipelineRelease> handle;
};

/// An open adapter, less what `HEDDLE_WEBGPU_DISABLE` hides. Any thread may use it.
class Adapter {
 public:
  /// Discrete GPUs come first, and software last.
  explicit Adapter(int ordinal);

  /// Throws `OutOfMemoryError` where there is no room.
  OwnedBuffer create_buffer(std::int64_t bytes, WGPUBufferUsage usage) const;
  /// Throws `DeviceError` with the compiler's message where the source is refused.
  Pipeline compile(const std::string& name, codegen::WgslProgram program) const;

  /// Shaders index in 32 bits.
  std::int64_t most_binding_bytes() const {
    return static_cast<std::int64_t>(
        std::min<std::uint64_t>(limits.maxStorageBufferBindingSize, INT32_MAX));
  }

  std::string description;
  WGPUAdapterType type{};
  WGPULimits limits{};
  codegen::WgslTraits claimed;  ///< A probe has yet to confirm them.
  bool has_timestamps = false;
  Owned<WGPUDevice, &Api::DeviceRelease> device;
};

}  // namespace heddle::drivers::webgpu
