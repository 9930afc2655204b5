#include <heddle/llm/lora.h>

#include <heddle/nn/layers.h>

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "io/quote.h"
#include "llm/adapters/places.h"

namespace heddle::llm {
namespace {

using LinearLayers = std::vector<NamedModule>;

std::string list_candidates(const LinearLayers& layers) {
  std::vector<std::string> ends;
  for (const NamedModule& layer : layers) {
    const std::string end = layer.name.substr(layer.name.rfind('.') + 1);
    if (std::ranges::count(ends, end) == 0) ends.push_back(end);
  }
  return fmt::format("{}, or a longer name such as {}", fmt::join(ends, ", "), layers.at(0).name);
}

bool is_named(const NamedModule& layer, const std::string& target) {
  return target == kAllLinear ? layer.name != "lm_head" : name_ends_with(layer.name, target);
}

LinearLayers choose_layers(LinearLayers layers, std::vector<std::string> targets) {
  if (targets.empty()) targets.emplace_back(kAllLinear);
  // An adapter in the vision tower would get no gradient from text.
  std::erase_if(layers, [](const auto& layer) { return layer.encodes_images(); });
  for (const std::string& target : targets) {
    HEDDLE_REQUIRE(
        std::ranges::any_of(layers, [&](const auto& layer) { return is_named(layer, target); }),
        "add_lora: the target {} matches no linear layer; the candidates are {}", io::quote(target),
        list_candidates(layers));
  }
  std::erase_if(layers, [&](const auto& layer) {
    return std::ranges::none_of(targets,
                                [&](const auto& target) { return is_named(layer, target); });
  });
  return layers;
}

}  // namespace

std::vector<std::string> add_lora(Model& model, const LoraOptions& options) {
  const std::int64_t rank = options.rank;
  HEDDLE_REQUIRE(rank > 0 && rank <= LoraOptions::kLargestRank,
                 "add_lora: the rank is {}, and must be from 1 to {}", rank,
                 LoraOptions::kLargestRank);
  const double alpha = options.alpha.value_or(2 * static_cast<double>(rank));
  HEDDLE_REQUIRE(alpha > 0 && std::isfinite(alpha), "add_lora: alpha is {}, and must be above 0",
                 alpha);
  HEDDLE_REQUIRE(options.dropout >= 0 && options.dropout < 1,
                 "add_lora: the dropout is {}, and must be from 0 to under 1", options.dropout);
  LinearLayers all = named_modules(model);
  std::erase_if(all, [](const NamedModule& module) { return module.linear() == nullptr; });
  for (const NamedModule& layer : all) {
    HEDDLE_REQUIRE(!layer.linear()->lora(), "add_lora: the layer {} has an adapter already",
                   layer.name);
  }
  const LinearLayers chosen = choose_layers(all, options.targets);

  std::vector<nn::Lora> adapters;
  for (const NamedModule& layer : chosen) {
    const Shape shape = layer.linear()->shape();
    // As in PEFT, `down` starts as a linear layer's weights do.
    const double bound = 1 / std::sqrt(static_cast<double>(shape[1]));
    const Tensor down = empty({rank, shape[1]}, {DType::f32, Device("cpu")})
                            .uniform_(-bound, bound)
                            .to(model.device());
    const Tensor up = zeros({shape[0], rank}, {DType::f32, model.device()});
    adapters.push_back(
        {down.requires_grad_(), up.requires_grad_(), alpha, options.rslora, options.dropout});
  }
  model.requires_grad_(false);
  std::vector<std::string> names;
  for (const NamedModule& layer : chosen) {
    layer.linear()->set_lora(adapters[names.size()]);
    names.push_back(layer.name);
  }
  return names;
}

}  // namespace heddle::llm
