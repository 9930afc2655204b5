#pragma once

#include <functional>
#include <vector>

#include "drivers/hip/api.h"
#include "runtime/driver.h"

namespace heddle::drivers::hip {

/// The most blocks of that size that one launch can have along each axis.
std::array<std::int64_t, 3> most_blocks(const DeviceProperties& device,
                                        const std::array<int, 3>& block);

/// A loaded kernel. Its device must be current for each function.
class LoadedKernel : public runtime::DriverKernel {
 public:
  LoadedKernel(int ordinal, const DeviceProperties& device, const ir::Kernel& kernel,
               std::string image);

  void launch(StreamHandle stream, const runtime::Launch& launch) const;
  /// A grid that is too large for HIP goes in parts. Throws where `queue` fails.
  void for_each_part(const runtime::Launch& launch,
                     const std::function<Result(const KernelNode&)>& queue) const;

 private:
  std::string image_;  // ROCm does not promise to have done with it once it is loaded.
  Owned<ModuleHandle, &Api::unload_module> module_;
  FunctionHandle function_ = nullptr;
  std::string launch_action_;  // For `check`.
  std::array<int, 3> block_;
  std::array<std::int64_t, 3> most_blocks_;
  std::int64_t static_shared_bytes_;
  std::vector<int> element_bytes_;  // For each parameter.
};

}  // namespace heddle::drivers::hip
