#pragma once

#include <array>
#include <string>
#include <vector>

#include "drivers/cuda/api.h"
#include "runtime/driver.h"

namespace heddle::drivers::cuda {

/// A loaded kernel. The context must be current for every function.
class LoadedKernel : public runtime::DriverKernel {
 public:
  /// The image is a cubin or PTX.
  LoadedKernel(ContextHandle context, const ir::Kernel& kernel, const std::string& image,
               const Target& target);

  void launch(StreamHandle stream, const runtime::Launch& launch) const;
  /// `previous` may be null.
  NodeHandle add_node(GraphHandle graph, NodeHandle previous, const runtime::Launch& launch) const;

 private:
  /// Calls `use` with the launch as CUDA takes it, which is valid meanwhile.
  template <class Use>
  void describe(const runtime::Launch& launch, Use use) const;

  Owned<ModuleHandle, &Api::unload_module> module_;
  FunctionHandle function_ = nullptr;
  std::string name_;
  std::string launch_action_;  // For `check`.
  std::array<unsigned, 3> block_{};
  std::int64_t static_shared_bytes_;
  std::vector<int> element_bytes_;  // For each parameter.
  std::size_t tensor_maps_ = 0;
};

}  // namespace heddle::drivers::cuda
