// Graphs, whose outputs are what the captured function returned: nothing, a tensor, or a tuple.
#include "bindings.h"

namespace heddle::python {
namespace {

struct ShapedGraph {
  TensorGraph graph;
  bool is_sequence;
};

ShapedGraph capture(const Stream& stream, const nb::callable& work) {
  bool is_sequence = false;
  const auto record = [&] {
    const nb::object result = work();
    is_sequence = nb::isinstance<nb::tuple>(result) || nb::isinstance<nb::list>(result);
    std::vector<Tensor> outputs;
    if (!result.is_none() && !nb::try_cast(is_sequence ? result : nb::make_tuple(result), outputs))
      throw nb::type_error("capture: work must return None, a tensor, or a sequence of tensors");
    return outputs;
  };
  TensorGraph graph =
      without_gil([&] { return TensorGraph::capture(stream, [&] { return with_gil(record); }); });
  return {std::move(graph), is_sequence};
}

nb::object launch(const ShapedGraph& self, const Stream& stream, bool fixed_outputs) {
  const std::vector<Tensor> results = without_gil([&] {
    return self.graph.launch(stream, fixed_outputs ? GraphOutputs::fixed : GraphOutputs::fresh);
  });
  if (self.is_sequence) return nb::tuple(nb::cast(results));
  return results.empty() ? nb::none() : nb::cast(results[0]);
}

}  // namespace

void bind_graph(nb::module_& module) {
  nb::class_<ShapedGraph>(module, "Graph")
      .def_static("capture", capture, "stream"_a, "work"_a)
      .def("launch", launch, "stream"_a, nb::kw_only(), "fixed_outputs"_a = false);
}

}  // namespace heddle::python
