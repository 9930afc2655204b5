#include "drivers/cuda/graph.h"

#include "drivers/cuda/kernel.h"
#include "drivers/cuda/memory.h"

namespace heddle::drivers::cuda {
namespace {

constexpr const char* kAction = "build a graph";

class Chain {
 public:
  explicit Chain(ContextHandle context) : context_(context), graph_(context) {
    check(api().create_graph(graph_.out(), 0), kAction);
  }

  GraphHandle graph() const { return graph_.get(); }

  void operator()(const runtime::Launch& launch) {
    NodeHandle previous = last_;
    // Before CUDA 12.3 a graph has no edges that let one kernel overlap another.
    const bool overlaps = launch.overlap_previous && previous != nullptr && api().add_edges;
    last_ = static_cast<const LoadedKernel*>(launch.kernel)
                ->add_node(graph(), overlaps ? nullptr : previous, launch);
    if (!overlaps) return;
    const Edge edge{.from_port = kReleasePort, .type = kOverlappingEdge};
    check(api().add_edges(graph(), &previous, &last_, &edge, 1), kAction);
  }

  void operator()(const runtime::Copy& copy) {
    const CopyNode node{
        .source = {.kind = kDeviceMemory, .device = address_of(copy.source)},
        .destination = {.kind = kDeviceMemory, .device = address_of(copy.destination)},
        .extent = {static_cast<std::size_t>(copy.source.bytes), 1, 1}};
    add(api().add_copy_node, node);
  }

  void operator()(const runtime::Zero& zero) {
    const FillNode node{.start = address_of(zero.destination),
                        .element_bytes = 1,
                        .width = static_cast<std::size_t>(zero.destination.bytes),
                        .height = 1};
    add(api().add_fill_node, node);
  }

 private:
  void add(auto function, const auto& node) {
    NodeHandle previous = last_;
    const std::size_t count = previous == nullptr ? 0 : 1;
    check(function(&last_, graph(), count > 0 ? &previous : nullptr, count, &node, context_),
          kAction);
  }

  ContextHandle context_;
  Owned<GraphHandle, &Api::destroy_graph> graph_;
  NodeHandle last_ = nullptr;
};

}  // namespace

NativeGraph::NativeGraph(ContextHandle context, std::span<const runtime::Command> commands)
    : handle_(context) {
  Chain chain(context);
  for (const runtime::Command& command : commands) std::visit(chain, command);
  check(api().instantiate(handle_.out(), chain.graph(), 0), "instantiate a graph");
}

void NativeGraph::launch(StreamHandle stream) const {
  check(api().launch_graph(handle_.get(), stream), "launch a graph");
}

}  // namespace heddle::drivers::cuda
