#pragma once

#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#include <heddle/tensor/tensor.h>

namespace heddle {

/// A `Graph` whose outputs are tensors.
class TensorGraph {
 public:
  /// As `Graph::capture`, on a device's own stream. `work` returns nothing, a tensor, or a
  /// `std::vector<Tensor>`.
  template <class Work>
  static TensorGraph capture(const Stream& stream, Work&& work) {
    return record(stream, [&]() -> std::vector<Tensor> {
      if constexpr (std::is_void_v<decltype(work())>) {
        work();
        return {};
      } else {
        return {work()};
      }
    });
  }

  /// Queues one replay on a stream of the same device, and gives its outputs.
  std::vector<Tensor> launch(const Stream& stream,
                             GraphOutputs outputs = GraphOutputs::fresh) const;

 private:
  TensorGraph(Graph graph, std::vector<Tensor> outputs)
      : graph_(std::move(graph)), outputs_(std::move(outputs)) {}
  static TensorGraph record(const Stream& stream, const std::function<std::vector<Tensor>()>& work);

  Graph graph_;
  std::vector<Tensor> outputs_;
};

}  // namespace heddle
