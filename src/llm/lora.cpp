#include <heddle/llm/lora.h>

#include <heddle/nn/layers.h>

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "io/quote.h"
#include "llm/linear_layers.h"

namespace heddle::llm {
namespace {

bool is_target(std::string_view name, const std::string& target) {
  return name == target || name.ends_with("." + target);
}

std::string list_candidates(const LinearLayers& layers) {
  std::vector<std::string> ends;
  for (const auto& [name, layer] : layers) {
    const std::string end = name.substr(name.rfind('.') + 1);
    if (std::ranges::count(ends, end) == 0) ends.push_back(end);
  }
  return fmt::format("{}, or a longer name such as {}", fmt::join(ends, ", "), layers.at(0).first);
}

LinearLayers choose_layers(LinearLayers layers, const std::vector<std::string>& targets) {
  // An adapter in the vision tower would get no gradient from text.
  std::erase_if(layers, [](const auto& layer) { return layer.first.starts_with("model.visual."); });
  for (const std::string& target : targets) {
    HEDDLE_REQUIRE(std::ranges::any_of(
                       layers, [&](const auto& layer) { return is_target(layer.first, target); }),
                   "add_lora: the target {} matches no linear layer; the candidates are {}",
                   io::quote(target), list_candidates(layers));
  }
  std::erase_if(layers, [&](const auto& layer) {
    if (targets.empty()) return layer.first == "lm_head";
    return std::ranges::none_of(targets,
                                [&](const auto& target) { return is_target(layer.first, target); });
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
  const LinearLayers all = linear_layers(model);
  for (const auto& [name, layer] : all)
    HEDDLE_REQUIRE(!layer->lora(), "add_lora: the layer {} has an adapter already", name);
  const LinearLayers chosen = choose_layers(all, options.targets);

  std::vector<nn::Lora> adapters;
  for (const auto& [name, layer] : chosen) {
    const Shape shape = layer->shape();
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
  for (const auto& [name, layer] : chosen) {
    layer->set_lora(adapters[names.size()]);
    names.push_back(name);
  }
  return names;
}

}  // namespace heddle::llm
