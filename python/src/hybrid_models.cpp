#include <heddle/llm/hybrid.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/variant.h>

#include "operators.h"

namespace heddle::python {
namespace {

/// A mixer's name, alone or with an MLP's.
using LayerKind = std::variant<std::string, std::pair<std::string, std::string>>;

std::vector<llm::HybridLayer> parse_layers(const std::vector<LayerKind>& kinds) {
  std::vector<llm::HybridLayer> layers;
  for (const LayerKind& kind : kinds) {
    const auto* alone = std::get_if<0>(&kind);
    const auto [mixer, mlp] =
        alone != nullptr ? std::pair(*alone, std::string("dense")) : std::get<1>(kind);
    layers.push_back(
        {parse_choice<llm::Mixer>("mixer", mixer, {"csa", "hca", "sliding", "full", "gated_delta"}),
         parse_choice<llm::Mlp>("MLP", mlp, {"dense", "moe"})});
  }
  return layers;
}

}  // namespace

void bind_hybrid_models(nb::module_& module) {
  using Number = std::int64_t;
  using Maybe = std::optional<Number>;
  const llm::HybridConfig usual;
  const auto none = nb::none();
  module.def(
      "make_hybrid",
      [](Number vocabulary_size, Number width, const std::vector<LayerKind>& layers,
         Number context_length, const std::vector<std::int32_t>& stop_ids, Number streams,
         Number heads, Number head_size, double rope_theta, Maybe key_heads, Maybe query_rank,
         Maybe output_rank, Maybe rotary_size, Number groups, Number window, Number csa_ratio,
         Number hca_ratio, Number top_k, Number index_heads, Number index_head_size,
         Maybe mlp_width, Maybe expert_width, Number experts, Number experts_per_token,
         const std::optional<DeviceName>& device, std::optional<DType> dtype) {
        return llm::make_hybrid({vocabulary_size, width,           parse_layers(layers),
                                 context_length,  stop_ids,        streams,
                                 heads,           head_size,       rope_theta,
                                 key_heads,       query_rank,      output_rank,
                                 rotary_size,     groups,          window,
                                 csa_ratio,       hca_ratio,       top_k,
                                 index_heads,     index_head_size, mlp_width,
                                 expert_width,    experts,         experts_per_token},
                                {to_options(dtype, device).device, dtype.value_or(DType::f32)});
      },
      "vocabulary_size"_a, "width"_a, "layers"_a, nb::kw_only(),
      "context_length"_a = usual.context_length, "stop_ids"_a = usual.stop_ids,
      "streams"_a = usual.streams, "heads"_a = usual.heads, "head_size"_a = usual.head_size,
      "rope_theta"_a = usual.rope_theta, "key_heads"_a = none, "query_rank"_a = none,
      "output_rank"_a = none, "rotary_size"_a = none, "groups"_a = usual.groups,
      "window"_a = usual.window, "csa_ratio"_a = usual.csa_ratio, "hca_ratio"_a = usual.hca_ratio,
      "top_k"_a = usual.top_k, "index_heads"_a = usual.index_heads,
      "index_head_size"_a = usual.index_head_size, "mlp_width"_a = none, "expert_width"_a = none,
      "experts"_a = usual.experts, "experts_per_token"_a = usual.experts_per_token,
      "device"_a = none, "dtype"_a = none, ReleaseGil(),
      "A new model. A layer is 'csa', 'hca', 'sliding', 'full' or 'gated_delta', alone or in a "
      "pair with 'dense' or 'moe'.");

  nb::class_<llm::Losses>(module, "Losses", "All that a model learns from.")
      .def_prop_ro("language", [](const llm::Losses& self) { return self.language; })
      .def_prop_ro("indexer", [](const llm::Losses& self) { return self.indexer; })
      .def_prop_ro("balance", [](const llm::Losses& self) { return self.balance; });
  nb::borrow<nb::class_<llm::Model>>(module.attr("Model"))
      .def(
          "losses",
          [](const llm::Model& self, const std::vector<llm::Example>& examples,
             std::string_view reduction, bool recomputes, bool dense) {
            return self.losses(examples, {parse_reduction(reduction), recomputes}, dense);
          },
          "examples"_a, nb::kw_only(), "reduction"_a = "mean", "checkpoint_activations"_a = false,
          "dense"_a = false, ReleaseGil(),
          "What loss gives, with the losses of the indexers and of the experts' balance.");
}

}  // namespace heddle::python
