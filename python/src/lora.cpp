// Training a language model in one's own loop.
#include <heddle/llm.h>

#include "llm_options.h"
#include "operators.h"

namespace heddle::python {

void bind_lora(nb::module_& module) {
  using llm::Example;
  using TokenIds = std::vector<std::int32_t>;
  nb::class_<Example>(module, "Example",
                      "A sequence to learn from. A label of -100 is not learned.")
      .def(
          "__init__",
          [](Example* self, TokenIds ids, const std::optional<TokenIds>& labels) {
            new (self) Example{std::move(ids), labels.value_or(TokenIds())};
          },
          "ids"_a, "labels"_a = nb::none())
      .def_ro("ids", &Example::ids)
      .def_prop_ro("labels",
                   [](const Example& self) { return self.labels.empty() ? self.ids : self.labels; })
      .def_prop_ro("supervised_tokens", &Example::supervised_tokens);

  nb::borrow<nb::class_<llm::Model>>(module.attr("Model"))
      .def(
          "loss",
          [](const llm::Model& self, const std::vector<Example>& examples,
             std::string_view reduction, bool recomputes) {
            return self.loss(examples, {parse_reduction(reduction), recomputes});
          },
          "examples"_a, nb::kw_only(), "reduction"_a = "mean", "checkpoint_activations"_a = false,
          ReleaseGil(),
          "The cross-entropy of the examples' supervised tokens, packed into one pass.");

  module.def(
      "add_lora",
      [](llm::Model& model, std::int64_t rank, std::optional<double> alpha, double dropout,
         bool rslora, const std::optional<std::vector<std::string>>& targets) {
        return llm::add_lora(model,
                             {rank, alpha, dropout, rslora, to_targets("add_lora", targets)});
      },
      "model"_a, nb::kw_only(), "rank"_a = llm::LoraOptions().rank, "alpha"_a = nb::none(),
      "dropout"_a = 0.0, "rslora"_a = false, "targets"_a = nb::none(),
      "Gives the targets f32 adapters, freezes the rest, and returns the layers' names.");
}

}  // namespace heddle::python
