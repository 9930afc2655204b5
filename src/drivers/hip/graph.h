#pragma once

#include <span>

#include "drivers/hip/api.h"
#include "runtime/driver.h"

namespace heddle::drivers::hip {

/// Commands as a chain of nodes. It captures no stream, as ROCm would then fail other threads'
/// calls in any mode. Its device must be current for both functions.
class NativeGraph : public runtime::DriverGraph {
 public:
  NativeGraph(int ordinal, std::span<const runtime::Command> commands);

  void launch(StreamHandle stream) const;

 private:
  Owned<GraphHandle, &Api::destroy_graph> nodes_;
  Owned<GraphExecHandle, &Api::destroy_graph_exec> executable_;
};

}  // namespace heddle::drivers::hip
