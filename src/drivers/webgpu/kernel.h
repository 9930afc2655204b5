#pragma once

#include <map>
#include <mutex>

#include "drivers/webgpu/queue.h"
#include "runtime/driver.h"

namespace heddle::drivers::webgpu {

struct Memory : runtime::DriverMemory {
  explicit Memory(OwnedBuffer buffer) : buffer(std::move(buffer)) {}

  OwnedBuffer buffer;  ///< Of a multiple of 16 bytes.
};

inline Slice slice_of(const runtime::Range& range) {
  return {range.memory != nullptr ? static_cast<Memory*>(range.memory)->buffer.get() : nullptr,
          range.offset, range.bytes};
}

/// A kernel's shaders: one for buffers that lie apart, and others as launches turn out to need
/// them.
class CompiledKernel : public runtime::DriverKernel {
 public:
  /// With a cache, the first shader is made at once and its source is recorded there.
  CompiledKernel(const Adapter& adapter, const Target& target, ir::Kernel kernel,
                 runtime::KernelCache* cache = nullptr);

  /// A launch that only has to be queued.
  struct Bound {
    const Pipeline* pipeline;
    std::vector<std::uint32_t> arguments;
    std::vector<Slice> bindings;
    std::array<std::int64_t, 3> blocks;
  };
  /// May compile. Throws `UnsupportedError` for a buffer that is too large to bind.
  Bound bind(const runtime::Launch& launch) const;
  void run(Bound bound, Queue& queue, const Complaint& complaint) const;

 private:
  codegen::WgslLayout layout_for(const runtime::Launch& launch, std::vector<Slice>& spans) const;
  const Pipeline& pipeline_for(const codegen::WgslLayout& layout) const;

  const Adapter& adapter_;
  const Target& target_;
  ir::Kernel kernel_;
  bool has_loop_limit_;
  mutable std::mutex mutex_;
  mutable std::map<codegen::WgslLayout, Pipeline> pipelines_;
};

}  // namespace heddle::drivers::webgpu
