#include <heddle/tensor/graph.h>

#include "tensor/storage.h"

namespace heddle {

TensorGraph TensorGraph::record(const Stream& stream,
                                const std::function<std::vector<Tensor>()>& work) {
  std::vector<Tensor> outputs;
  Graph graph = Graph::capture(stream, [&] {
    for (const Tensor& output : work()) outputs.push_back(output.detach());
    std::vector<AnyBuffer> buffers;
    buffers.reserve(outputs.size());
    for (const Tensor& output : outputs) buffers.push_back(output.buffer_view().buffer());
    return buffers;
  });
  return {std::move(graph), std::move(outputs)};
}

std::vector<Tensor> TensorGraph::launch(const Stream& stream, GraphOutputs outputs) const {
  std::vector<Tensor> results = outputs_;
  const std::vector<AnyBuffer> buffers = graph_.launch(stream, outputs);
  for (std::size_t i = 0; i < results.size() && outputs == GraphOutputs::fresh; ++i)
    results[i] = tensors::wrap_new(stream, {buffers[i], results[i].shape(), results[i].strides()});
  return results;
}

}  // namespace heddle
