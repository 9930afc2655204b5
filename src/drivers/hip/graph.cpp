#include "drivers/hip/graph.h"

#include "drivers/hip/kernel.h"
#include "drivers/hip/memory.h"

namespace heddle::drivers::hip {

NativeGraph::NativeGraph(int ordinal, std::span<const runtime::Command> commands)
    : nodes_(ordinal), executable_(ordinal) {
  constexpr const char* kAction = "build a graph";
  check(api().create_graph(&nodes_.handle, 0), kAction);
  NodeHandle last = nullptr;
  const auto append = [&](auto add_node, auto... fields) {
    NodeHandle previous = last;
    const std::size_t count = previous == nullptr ? 0 : 1;
    return add_node(&last, nodes_.handle, count > 0 ? &previous : nullptr, count, fields...);
  };
  for (const runtime::Command& command : commands) {
    if (const auto* launch = std::get_if<runtime::Launch>(&command)) {
      static_cast<const LoadedKernel*>(launch->kernel)
          ->for_each_part(*launch, [&](const KernelNode& part) {
            return append(api().add_kernel_node, &part);
          });
    } else if (const auto* copy = std::get_if<runtime::Copy>(&command)) {
      check(append(api().add_copy_node, address_of(copy->destination), address_of(copy->source),
                   copy->source.bytes, kOnDevice),
            kAction);
    } else {
      const runtime::Range& range = std::get<runtime::Zero>(command).destination;
      const FillNode fill{.start = address_of(range),
                          .element_bytes = 1,
                          .height = 1,
                          .width = static_cast<std::size_t>(range.bytes)};
      check(append(api().add_fill_node, &fill), kAction);
    }
  }
  check(api().instantiate(&executable_.handle, nodes_.handle, 0), "instantiate a graph");
}

void NativeGraph::launch(StreamHandle stream) const {
  check(api().launch_graph(executable_.handle, stream), "launch a graph");
}

}  // namespace heddle::drivers::hip
