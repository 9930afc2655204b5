#pragma once

#include <span>

#include "drivers/cuda/api.h"
#include "runtime/driver.h"

namespace heddle::drivers::cuda {

/// Commands as a CUDA graph. It is built node by node: a stream capture would break if any thread
/// of the process, such as PyTorch's, synchronized the device meanwhile.
class NativeGraph : public runtime::DriverGraph {
 public:
  /// The context must be current for both functions.
  NativeGraph(ContextHandle context, std::span<const runtime::Command> commands);

  void launch(StreamHandle stream) const;

 private:
  Owned<GraphExecHandle, &Api::destroy_graph_exec> handle_;
};

}  // namespace heddle::drivers::cuda
