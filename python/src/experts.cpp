// Mixtures of experts.
#include "operators.h"

namespace heddle::python {

void bind_experts(Operators& bind, nb::module_& module) {
  bind.layer(
      "route_experts",
      [](Self logits, std::int64_t count, std::string_view scoring, Optional bias, int groups,
         int kept_groups, bool normalize, double scale) {
        return route_experts(
            logits, count,
            {parse_choice<dnn::Scoring>("scoring", scoring, {"softmax", "sigmoid"}),
             or_undefined(bias), groups, kept_groups, normalize, scale});
      },
      "logits"_a, "k"_a, nb::kw_only(), "scoring"_a = "softmax", "bias"_a = nb::none(),
      "groups"_a = 1, "kept_groups"_a = 1, "normalize"_a = true, "scale"_a = 1.0);
  bind.layer(
      "swiglu_experts",
      [](Self x, Self weights, Self experts, Self gate_up, Self down) {
        return swiglu_experts(x, {weights, experts}, gate_up, down);
      },
      "input"_a, "weights"_a, "experts"_a, "gate_up"_a, "down"_a);
  nb::class_<ExpertDispatch>(module, "ExpertDispatch")
      .def(nb::init<Self, std::int64_t>(), "experts"_a, "num_experts"_a, ReleaseGil())
      .def_prop_ro("offsets", [](const ExpertDispatch& self) { return self.offsets(); })
      .def("dispatch", &ExpertDispatch::dispatch, "input"_a, ReleaseGil())
      .def(
          "combine",
          [](const ExpertDispatch& self, Self rows, Optional weights) {
            return self.combine(rows, or_undefined(weights));
          },
          "rows"_a, "weights"_a = nb::none(), ReleaseGil());
}

}  // namespace heddle::python
