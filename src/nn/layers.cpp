#include <heddle/nn/layers.h>

#include "nn/lora.h"
#include "nn/parameters.h"
#include "nn/quantized.h"
#include "tensor/indexing/embedding.h"
#include "tensor/operators/quantized.h"
#include "tensor/queue.h"

namespace heddle::nn {

Tensor new_parameter(const Shape& shape, const ModuleOptions& options) {
  const TensorOptions place = placement(options);
  if (!options.lazy) return empty(shape, place);
  return tensors::make_result(tensors::queue_of(empty({0}, place)), place.dtype.value(), shape);
}

std::optional<QuantizedWeight> MatrixLayer::quantized_weight() const {
  if (!format_ || weight().defined()) return std::nullopt;
  const Tensor& scales = get_tensor("scales");
  return QuantizedWeight(*format_, get_tensor("codes"),
                         scales.defined() ? scales.view(scale_dtype_) : scales,
                         get_tensor("zeros"));
}

void MatrixLayer::set_quantized_weight(const QuantizedWeight& weight) {
  HEDDLE_REQUIRE(weight.shape() == shape(),
                 "set_quantized_weight: weights of {} cannot take the place of {}",
                 to_string(weight.shape()), to_string(shape()));
  const Tensor like = empty({0}, {dtype(), weight.codes().device()});
  if (!format_) {
    for (const char* name : {"codes", "scales", "zeros"}) register_buffer(name, {});
    register_buffer("like", {}, false);
  }
  format_ = weight.format();
  Tensor scales = weight.scales();
  if (scales.defined()) {
    scale_dtype_ = scales.dtype();
    scales = scales.view(scale_dtype_ == DType::f32 ? DType::i32 : DType::i16);
  }
  set_tensor("codes", weight.codes());
  set_tensor("scales", scales);
  set_tensor("zeros", weight.zeros());
  set_tensor("like", like);
  set_tensor("weight", {});
}

DType MatrixLayer::dtype() const {
  return (weight().defined() ? weight() : get_tensor("like")).dtype();
}

Shape MatrixLayer::shape() const {
  if (!weight().defined()) return quantized_weight().value().shape();
  return is_transposed_ ? Shape{weight().size(1), weight().size(0)} : weight().shape();
}

Linear::Linear(std::int64_t in_features, std::int64_t out_features, bool bias,
               const ModuleOptions& options) {
  const Initializer uniform = uniform_for(in_features);
  add_parameter(*this, "weight", Shape{out_features, in_features}, options, uniform);
  add_parameter(*this, "bias", shape_if(bias, {out_features}), options, uniform);
}

Linear::Linear(const Tensor& weight, const Tensor& bias, bool is_transposed)
    : MatrixLayer(is_transposed) {
  HEDDLE_REQUIRE(weight.dim() == 2, "Linear: the weight must be a matrix, not {}",
                 to_string(weight.shape()));
  HEDDLE_REQUIRE(!bias.defined() || bias.shape() == Shape{weight.size(is_transposed ? 1 : 0)},
                 "Linear: a bias of {} does not suit a weight of {}", to_string(bias.shape()),
                 to_string(weight.shape()));
  register_parameter("weight", weight, weight.requires_grad());
  register_parameter("bias", bias, bias.defined() && bias.requires_grad());
}

Tensor Linear::forward(const Tensor& x) const {
  if (lora_ || LoraScope::current() != nullptr) return forward(x, {});
  if (const auto quantized = quantized_weight()) return quantized_linear(x, *quantized, bias());
  return linear(x, dense_matrix(*this), bias());
}

Tensor Linear::forward(const Tensor& x, LinearFusion fusion) const {
  fusion.bias = bias();
  const Tensor input = apply_lora(std::array{this}, x, fusion);
  if (const auto quantized = quantized_weight()) return fused_linear(input, *quantized, fusion);
  return fused_linear(input, dense_matrix(*this), fusion);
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

Tensor Embedding::forward(const Tensor& ids) const {
  if (const auto quantized = quantized_weight()) return embedding(ids, *quantized, dtype());
  return embedding(ids, weight(), padding_index_);
}

Tensor embed_tokens(const Tensor& ids, const Embedding& table) {
  if (const auto quantized = table.quantized_weight())
    return tensors::embed_tokens(ids, *quantized, table.dtype());
  return tensors::embed_tokens(ids, table.weight());
}

void Dropout::set_probability(double probability) {
  HEDDLE_REQUIRE(probability >= 0 && probability <= 1,
                 "Dropout: the probability is {}, and must be from 0 to 1", probability);
  probability_ = probability;
}

}  // namespace heddle::nn
