#include <heddle/nn/experts.h>

#include <algorithm>

#include "nn/parameters.h"
#include "nn/quantized.h"
#include "tensor/operators/quantized.h"

namespace heddle::nn {
namespace {

constexpr const char* kCorrection = "e_score_correction_bias";

}  // namespace

MoE::MoE(std::int64_t width, std::int64_t expert_width, std::int64_t experts, std::int64_t top_k,
         const ExpertRouting& routing, const ModuleOptions& options)
    : top_k_(top_k), routing_(routing) {
  HEDDLE_REQUIRE(top_k > 0 && top_k <= experts, "MoE: a token cannot choose {} of {} experts",
                 top_k, experts);
  const auto gate = register_module("gate", Module());
  add_parameter(*gate, "weight", Shape{experts, width}, options, uniform_for(width));
  Tensor correction;
  if (routing.scoring == dnn::Scoring::sigmoid || routing.bias.defined())
    correction = zeros({experts}, {.device = options.device});
  if (routing.bias.defined()) correction.copy_(std::exchange(routing_.bias, {}).detach());
  gate->register_buffer(kCorrection, correction);

  const auto all = register_module("experts", Module());
  add_parameter(*all, "gate_up_proj", Shape{experts, 2 * expert_width, width}, options,
                uniform_for(width));
  add_parameter(*all, "down_proj", Shape{experts, width, expert_width}, options,
                uniform_for(expert_width));
}

void set_quantized_experts(Module& experts, const QuantizedWeight& gate_up,
                           const QuantizedWeight& down) {
  for (const auto& [name, weight] : {std::pair{"gate_up", gate_up}, {"down", down}}) {
    const std::string dense = std::string(name) + "_proj";
    experts.register_module(name, Linear(experts.get_tensor(dense).detach().flatten(0, 1)))
        ->set_quantized_weight(weight);
    experts.set_tensor(dense, {});
  }
}

Tensor MoE::logits(const Tensor& x) const {
  const Autocast off(std::nullopt);
  const DType wide = x.dtype() == DType::f64 ? DType::f64 : DType::f32;
  return linear(x.to(wide), child<Module>("gate").get_tensor("weight").to(wide));
}

ExpertChoices MoE::route(const Tensor& logits) const {
  ExpertRouting routing = routing_;
  const Tensor& correction = child<Module>("gate").get_tensor(kCorrection);
  if (correction.defined()) routing.bias = correction.to(logits.dtype());
  return route_experts(logits, top_k_, routing);
}

Tensor MoE::mix(const Tensor& x, const ExpertChoices& choices) const {
  const auto& all = child<Module>("experts");
  if (!all.get_tensor("down_proj").defined()) {
    const auto stack = [&](std::string_view name) {
      const auto is_named = [&](const auto& child) { return child.first == name; };
      const auto found = std::ranges::find_if(all.named_children(), is_named);
      HEDDLE_REQUIRE(found != all.named_children().end(), "MoE: the experts have no {} weight",
                     name);
      return dynamic_cast<const Linear&>(*found->second).quantized_weight().value();
    };
    return tensors::swiglu_experts(x, choices, stack("gate_up"), stack("down"));
  }
  return swiglu_experts(x, choices, all.get_tensor("gate_up_proj"), all.get_tensor("down_proj"));
}

Tensor MoE::forward(const Tensor& x) const { return mix(x, route(logits(x))); }

MoE::Balanced MoE::forward_with_loss(const Tensor& x) const {
  const Tensor own = logits(x);
  const ExpertChoices choices = route(own);
  const std::int64_t experts = own.size(-1);
  const Tensor rows = own.reshape({-1, experts});
  Tensor scores = routing_.scoring == dnn::Scoring::softmax ? softmax(rows, -1) : sigmoid(rows);
  if (routing_.scoring == dnn::Scoring::sigmoid) scores = scores / sum(scores, {-1}, true);
  const Tensor hits = choices.experts.reshape({-1, 1}) == arange(experts, {DType::i32, x.device()});
  const Tensor shares = sum(hits, {0}).to(own.dtype()) / rows.size(0);
  return {mix(x, choices), sum(mean(scores, {0}) * shares) * experts};
}

}  // namespace heddle::nn
