#pragma once

#include <optional>
#include <string>

#include "codegen/ptx.h"
#include "runtime/kernel_cache.h"

namespace heddle::drivers::cuda {

/// One of the two ways from the IR to a module that the driver loads. It needs no GPU.
class Compiler {
 public:
  /// Follows `HEDDLE_CUDA_COMPILER`, `HEDDLE_PTX_VERSION` and `HEDDLE_CUDA_ARCHITECTURE`. Without
  /// them it is NVRTC where one is found that suits the driver and the GPU, and else direct PTX,
  /// which never loads NVRTC. `driver_release` is 12040 for CUDA 12.4.
  ///
  /// Throws `ValueError` for a malformed setting and `UnsupportedError` for an impossible one, so
  /// that neither passes for an absent GPU, and `DeviceError` where no compiler serves this one.
  Compiler(const Target& gpu, int driver_release);

  /// The GPU, less the features that the compiler has no instructions for.
  const Target& target() const { return target_; }
  /// Such as "NVRTC 13.0" or "direct PTX 9.0".
  const std::string& name() const { return name_; }

  /// A cubin from a bundle or from NVRTC, or the text of direct PTX.
  std::string compile(const ir::Kernel& kernel, runtime::KernelCache& cache) const;

 private:
  /// Returns why it cannot, or nothing.
  std::optional<std::string> try_nvrtc();
  void use_ptx(std::optional<codegen::PtxVersion> wanted);
  /// What the GPU and its driver have, in the words of `cubin_needs_`.
  std::string offers() const;

  Target target_;
  int driver_release_;
  std::optional<codegen::PtxVersion> ptx_version_;  // Nothing for NVRTC.
  std::string name_;
  std::string toolchain_;     // For the cache.
  std::string cubin_needs_;   // For bundles.
  bool takes_cubins_ = true;  // Unless a setting asks for direct PTX.
};

}  // namespace heddle::drivers::cuda
