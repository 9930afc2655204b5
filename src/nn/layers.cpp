#include <heddle/nn/layers.h>

#include <cmath>

#include "base/fail.h"

namespace heddle::nn {
namespace {

TensorOptions placement(const ModuleOptions& options) {
  const DType dtype = options.dtype.value_or(DType::f32);
  HEDDLE_REQUIRE(is_floating(dtype), "Module: a parameter holds floating-point numbers, not {}",
                 dtype);
  return {dtype, options.device};
}

/// Uniform within `1 / sqrt(fan_in)` of zero.
Tensor linear_parameter(const Shape& shape, std::int64_t fan_in, const ModuleOptions& options) {
  const TensorOptions place = placement(options);
  Tensor parameter = empty(shape, place);
  if (!options.initialize) return parameter;
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  parameter.copy_((rand(shape, {.device = place.device}) * 2 - 1) * bound);
  return parameter;
}

std::int64_t total_features(const std::vector<PackedLinear::Part>& parts) {
  std::int64_t total = 0;
  for (const PackedLinear::Part& part : parts) {
    HEDDLE_REQUIRE(
        part.out_features >= 0 && !__builtin_add_overflow(total, part.out_features, &total),
        "PackedLinear: a part cannot have {} features", part.out_features);
  }
  return total;
}

}  // namespace

Linear::Linear(std::int64_t in_features, std::int64_t out_features, bool bias,
               const ModuleOptions& options)
    : weight_(register_parameter(
          "weight", linear_parameter({out_features, in_features}, in_features, options))) {
  if (bias)
    bias_ = register_parameter("bias", linear_parameter({out_features}, in_features, options));
}

Linear::Linear(const Tensor& weight, const Tensor& bias)
    : weight_(register_parameter("weight", weight)) {
  HEDDLE_REQUIRE(weight.dim() == 2, "Linear: the weight must be a matrix, not {}",
                 to_string(weight.shape()));
  if (!bias.defined()) return;
  HEDDLE_REQUIRE(bias.shape() == Shape{weight.size(0)},
                 "Linear: a bias of {} does not suit a weight of {}", to_string(bias.shape()),
                 to_string(weight.shape()));
  bias_ = register_parameter("bias", bias);
}

Tensor Linear::forward(const Tensor& x) const { return linear(x, weight_, bias_); }

Tensor Linear::forward(const Tensor& x, LinearFusion fusion) const {
  fusion.bias = bias_;
  return fused_linear(x, weight_, fusion);
}

PackedLinear::PackedLinear(Module& owner, std::int64_t in_features, const std::vector<Part>& parts,
                           bool bias, const ModuleOptions& options)
    : whole_(in_features, total_features(parts), bias, options) {
  std::int64_t first = 0;
  for (const Part& part : parts) {
    const auto rows = [&](const Tensor& all) { return all.narrow(0, first, part.out_features); };
    owner.register_module(
        part.name,
        std::make_shared<Linear>(rows(whole_.weight()), bias ? rows(whole_.bias()) : Tensor()));
    first += part.out_features;
  }
}

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
                     const ModuleOptions& options) {
  const Shape shape{num_embeddings, embedding_dim};
  weight_ = register_parameter("weight", options.initialize ? randn(shape, placement(options))
                                                            : empty(shape, placement(options)));
}

RMSNorm::RMSNorm(std::int64_t size, float epsilon, const ModuleOptions& options)
    : weight_(register_parameter("weight", options.initialize ? ones({size}, placement(options))
                                                              : empty({size}, placement(options)))),
      epsilon_(epsilon) {}

LinearFusion RMSNorm::before(LinearFusion fusion) const {
  fusion.norm_weight = weight_;
  fusion.norm_epsilon = epsilon_;
  return fusion;
}

}  // namespace heddle::nn
