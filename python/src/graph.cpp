// Graphs whose outputs are tensors.
#include "bindings.h"
#include "tensor/storage.h"

namespace heddle::python {
namespace {

class TensorGraph {
 public:
  TensorGraph(const Stream& stream, const nb::callable& work)
      : graph_(without_gil([&] { return Graph::capture(stream, [&] { return record(work); }); })) {}

  nb::object launch(const Stream& stream, bool fixed_outputs) const {
    const std::vector<Tensor> results = without_gil([&] {
      const auto buffers =
          graph_.launch(stream, fixed_outputs ? GraphOutputs::fixed : GraphOutputs::fresh);
      std::vector<Tensor> all = outputs_;
      for (std::size_t i = 0; i < all.size() && !fixed_outputs; ++i)
        all[i] = tensors::wrap({buffers[i], outputs_[i].shape(), outputs_[i].strides()});
      return all;
    });
    if (is_sequence_) return nb::tuple(nb::cast(results));
    return results.empty() ? nb::none() : nb::cast(results[0]);
  }

 private:
  std::vector<AnyBuffer> record(const nb::callable& work) {
    with_gil([&] {
      const nb::object result = work();
      is_sequence_ = nb::isinstance<nb::tuple>(result) || nb::isinstance<nb::list>(result);
      if (!result.is_none() &&
          !nb::try_cast(is_sequence_ ? result : nb::make_tuple(result), outputs_))
        throw nb::type_error("capture: work must return None, a tensor, or a sequence of tensors");
    });
    std::vector<AnyBuffer> buffers;
    buffers.reserve(outputs_.size());
    for (const Tensor& output : outputs_) buffers.push_back(output.buffer_view().buffer());
    return buffers;
  }

  std::vector<Tensor> outputs_;
  bool is_sequence_ = false;
  Graph graph_;  // Last, as making it sets the others.
};

}  // namespace

void bind_graph(nb::module_& module) {
  nb::class_<TensorGraph>(module, "Graph")
      .def_static(
          "capture",
          [](const Stream& stream, const nb::callable& work) { return TensorGraph(stream, work); },
          "stream"_a, "work"_a)
      .def("launch", &TensorGraph::launch, "stream"_a, nb::kw_only(), "fixed_outputs"_a = false);
}

}  // namespace heddle::python
