// Copies, fills and writes of any bytes. WebGPU's own take whole words, and two different buffers.
#pragma once

#include "drivers/webgpu/kernel.h"

namespace heddle::drivers::webgpu {

class Transfers {
 public:
  Transfers(const Adapter& adapter, const Target& target, Queue& queue);

  void copy(runtime::Range destination, runtime::Range source);
  /// A null source stands for zeros.
  void write(runtime::Range destination, const std::byte* source);

 private:
  void run(const CompiledKernel& kernel, runtime::Range destination, runtime::Argument source,
           std::int64_t threads);

  Queue& queue_;
  CompiledKernel copy_words_;
  CompiledKernel copy_bytes_;
  CompiledKernel set_bytes_;
};

}  // namespace heddle::drivers::webgpu
