#include <heddle/nn/layers.h>

#include <algorithm>

#include "nn/parameters.h"
#include "tensor/storage.h"

namespace heddle::nn {
namespace {

std::int64_t total_features(const std::vector<PackedLinear::Part>& parts) {
  HEDDLE_REQUIRE(!parts.empty(), "PackedLinear: there are no parts");
  std::int64_t total = 0;
  for (const PackedLinear::Part& part : parts) {
    HEDDLE_REQUIRE(
        part.out_features >= 0 && !__builtin_add_overflow(total, part.out_features, &total),
        "PackedLinear: a part cannot have {} features", part.out_features);
  }
  return total;
}

/// `cat` along the first axis, as a view where that is the same.
Tensor join_rows(const std::vector<Tensor>& parts) {
  tensors::Region whole = tensors::region_of(parts[0]);
  whole.shape.at(0) = 0;
  for (const Tensor& part : parts) {
    const tensors::Region& region = tensors::region_of(part);
    const bool follows = region.storage == whole.storage && region.dtype() == whole.dtype() &&
                         region.strides == whole.strides &&
                         (part.dim() == 1 || part.size(1) == whole.shape[1]) &&
                         region.offset == whole.offset + whole.shape[0] * whole.strides[0];
    if (!follows || (is_grad_enabled() && part.requires_grad())) return cat(parts);
    whole.shape[0] += part.size(0);
  }
  return tensors::Access::tensor(std::move(whole));
}

}  // namespace

Linear::Linear(std::int64_t in_features, std::int64_t out_features, bool bias,
               const ModuleOptions& options) {
  const Initializer uniform = uniform_for(in_features);
  add_parameter(*this, "weight", Shape{out_features, in_features}, options, uniform);
  add_parameter(*this, "bias", shape_if(bias, {out_features}), options, uniform);
}

Linear::Linear(const Tensor& weight, const Tensor& bias) {
  HEDDLE_REQUIRE(weight.dim() == 2, "Linear: the weight must be a matrix, not {}",
                 to_string(weight.shape()));
  HEDDLE_REQUIRE(!bias.defined() || bias.shape() == Shape{weight.size(0)},
                 "Linear: a bias of {} does not suit a weight of {}", to_string(bias.shape()),
                 to_string(weight.shape()));
  register_parameter("weight", weight, weight.requires_grad());
  register_parameter("bias", bias, bias.defined() && bias.requires_grad());
}

Tensor Linear::forward(const Tensor& x) const { return linear(x, weight(), bias()); }

Tensor Linear::forward(const Tensor& x, LinearFusion fusion) const {
  fusion.bias = bias();
  return fused_linear(x, weight(), fusion);
}

PackedLinear::PackedLinear(Module& owner, std::int64_t in_features, const std::vector<Part>& parts,
                           bool bias, const ModuleOptions& options) {
  const Linear whole(in_features, total_features(parts), bias, options);
  std::int64_t first = 0;
  for (const Part& part : parts) {
    const auto rows = [&](const Tensor& all) {
      const Tensor own = all.detach().narrow(0, first, part.out_features).detach();
      return own.requires_grad_(options.requires_grad);
    };
    parts_.push_back(owner.register_module(
        part.name, Linear(rows(whole.weight()), bias ? rows(whole.bias()) : Tensor())));
    first += part.out_features;
  }
}

Tensor PackedLinear::forward(const Tensor& x, LinearFusion fusion) const {
  const bool has_bias =
      std::ranges::any_of(parts_, [](const auto& part) { return part->bias().defined(); });
  std::vector<Tensor> weights;
  std::vector<Tensor> biases;
  for (const auto& part : parts_) {
    const Tensor& weight = weights.emplace_back(part->weight());
    if (!has_bias) continue;
    biases.push_back(part->bias().defined()
                         ? part->bias()
                         : zeros({weight.size(0)}, {weight.dtype(), weight.device()}));
  }
  fusion.bias = has_bias ? join_rows(biases) : Tensor();
  return fused_linear(x, join_rows(weights), fusion);
}

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
                     const ModuleOptions& options)
    : Embedding(num_embeddings, embedding_dim, std::nullopt, options) {}

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
                     std::optional<std::int64_t> padding_index, const ModuleOptions& options) {
  if (padding_index) {
    HEDDLE_REQUIRE(*padding_index >= -num_embeddings && *padding_index < num_embeddings,
                   "Embedding: the padding index {} is outside the {} rows", *padding_index,
                   num_embeddings);
    padding_index_ = *padding_index + (*padding_index < 0 ? num_embeddings : 0);
  }
  add_parameter(*this, "weight", Shape{num_embeddings, embedding_dim}, options,
                [&](const Tensor& table) {
                  table.normal_();
                  if (padding_index_) table[*padding_index_].zero_();
                });
}

void Dropout::set_probability(double probability) {
  HEDDLE_REQUIRE(probability >= 0 && probability <= 1,
                 "Dropout: the probability is {}, and must be from 0 to 1", probability);
  probability_ = probability;
}

}  // namespace heddle::nn
