#include <heddle/nn/init.h>
#include <heddle/nn/transformer.h>

#include <limits>

#include "nn/parameters.h"

namespace heddle::nn {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

Tensor as_scores(const Tensor& mask, const Tensor& like) {
  if (mask.dtype() != DType::boolean) return mask.to(like.dtype());
  return where(mask, kHidden, zeros({}, {like.dtype(), like.device()}));
}

/// The two masks as one for `scaled_dot_product_attention`; undefined if there is neither.
Tensor joined_mask(const AttentionMasks& masks, const Tensor& queries, const Tensor& keys,
                   bool is_batched) {
  const std::int64_t batch = queries.size(0);
  const std::int64_t heads = queries.size(1);
  const Shape pairs{queries.size(2), keys.size(2)};
  std::vector<Tensor> parts;
  if (const Tensor& mask = masks.mask; mask.defined()) {
    const Shape each{batch * heads, pairs[0], pairs[1]};
    HEDDLE_REQUIRE(mask.shape() == pairs || mask.shape() == each,
                   "MultiheadAttention: the mask has the shape {}, and must have {} or {}",
                   to_string(mask.shape()), to_string(pairs), to_string(each));
    parts.push_back(mask.dim() == 2 ? mask : mask.unflatten(0, {batch, heads}));
  }
  if (const Tensor& padding = masks.key_padding; padding.defined()) {
    const Shape shape = is_batched ? Shape{batch, pairs[1]} : Shape{pairs[1]};
    HEDDLE_REQUIRE(padding.shape() == shape,
                   "MultiheadAttention: the key padding has the shape {}, and must have {}",
                   to_string(padding.shape()), to_string(shape));
    parts.push_back(padding.reshape({batch, 1, 1, pairs[1]}));
  }
  for (const Tensor& part : parts) {
    HEDDLE_REQUIRE(part.dtype() == DType::boolean || is_floating(part.dtype()),
                   "MultiheadAttention: a mask holds bools or floats, not {}", part.dtype());
  }
  if (parts.empty()) return {};
  if (parts.front().dtype() == DType::boolean && parts.back().dtype() == DType::boolean)
    return ~(parts.front() | parts.back());
  const Tensor first = as_scores(parts[0], queries);
  return parts.size() == 1 ? first : first + as_scores(parts[1], queries);
}

}  // namespace

MultiheadAttention::MultiheadAttention(std::int64_t width, std::int64_t heads,
                                       const MultiheadOptions& attention,
                                       const ModuleOptions& options)
    : width_(width),
      heads_(heads),
      dropout_(Dropout(attention.dropout).probability()),
      batch_first_(attention.batch_first) {
  HEDDLE_REQUIRE(width > 0 && heads > 0 && width % heads == 0,
                 "MultiheadAttention: a width of {} does not form {} equal heads", width, heads);
  const std::int64_t key_width = attention.key_width.value_or(width);
  const std::int64_t value_width = attention.value_width.value_or(width);
  const bool packs = key_width == width && value_width == width;
  const auto xavier = [](const Tensor& weight) { init::xavier_uniform_(weight); };
  add_parameter(*this, "in_proj_weight", shape_if(packs, {3 * width, width}), options, xavier);
  add_parameter(*this, "q_proj_weight", shape_if(!packs, {width, width}), options, xavier);
  add_parameter(*this, "k_proj_weight", shape_if(!packs, {width, key_width}), options, xavier);
  add_parameter(*this, "v_proj_weight", shape_if(!packs, {width, value_width}), options, xavier);
  add_parameter(*this, "in_proj_bias", shape_if(attention.bias, {3 * width}), options,
                filled_with(0));
  const auto output = register_module("out_proj", Linear(width, width, attention.bias, options));
  if (attention.bias && options.initialize) init::constant_(output->bias(), 0);
}

std::vector<Tensor> MultiheadAttention::project(const Tensor& query, const Tensor& key,
                                                const Tensor& value) const {
  const auto leading = [](const Tensor& x) {
    return Shape(x.shape().begin(), x.shape().end() - 1);
  };
  const int batch_axis = batch_first_ ? 0 : 1;
  HEDDLE_REQUIRE((query.dim() == 2 || query.dim() == 3) && key.dim() == query.dim() &&
                     value.dim() == query.dim() && leading(key) == leading(value) &&
                     (query.dim() == 2 || query.size(batch_axis) == key.size(batch_axis)),
                 "MultiheadAttention: the query {}, key {} and value {} are not sequences of one "
                 "batch, with a value for each key",
                 to_string(query.shape()), to_string(key.shape()), to_string(value.shape()));
  const Tensor& packed = get_tensor("in_proj_weight");
  const Tensor& bias = get_tensor("in_proj_bias");
  std::vector<Tensor> parts;
  if (packed.defined() && query.is_same(key) && key.is_same(value)) {
    parts = linear(query, packed, bias).split(width_, -1);
  } else {
    const std::vector<Tensor> weights =
        packed.defined() ? packed.split(width_)
                         : std::vector{get_tensor("q_proj_weight"), get_tensor("k_proj_weight"),
                                       get_tensor("v_proj_weight")};
    const std::vector<Tensor> biases = bias.defined() ? bias.split(width_) : std::vector<Tensor>(3);
    parts = {linear(query, weights.at(0), biases.at(0)), linear(key, weights.at(1), biases.at(1)),
             linear(value, weights.at(2), biases.at(2))};
  }
  for (Tensor& part : parts) {
    const Tensor batch = part.dim() == 2 ? part.unsqueeze(0) : part.transpose(0, batch_axis);
    part = batch.unflatten(-1, {heads_, width_ / heads_}).transpose(1, 2);
  }
  return parts;
}

Tensor MultiheadAttention::join_heads(const Tensor& mixed, bool is_batched) const {
  Tensor tokens = mixed.transpose(1, 2);
  if (!is_batched) tokens = tokens.squeeze(0);
  if (is_batched && !batch_first_) tokens = tokens.transpose(0, 1);
  return child<Layer>("out_proj")(tokens.flatten(-2));
}

Tensor MultiheadAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                   const AttentionMasks& masks) const {
  const std::vector<Tensor> parts = project(query, key, value);
  const bool is_batched = query.dim() == 3;
  const AttentionOptions options{.mask = joined_mask(masks, parts[0], parts[1], is_batched),
                                 .dropout = is_training() ? dropout_ : 0,
                                 .causal = masks.causal};
  return join_heads(scaled_dot_product_attention(parts[0], parts[1], parts[2], options),
                    is_batched);
}

MultiheadAttention::Weighted MultiheadAttention::forward_with_weights(
    const Tensor& query, const Tensor& key, const Tensor& value,
    const AttentionMasks& masks) const {
  const std::vector<Tensor> parts = project(query, key, value);
  const bool is_batched = query.dim() == 3;
  const double scale = 1 / std::sqrt(static_cast<double>(parts[0].size(-1)));
  Tensor scores = matmul(parts[0] * scale, parts[1].transpose(-2, -1));
  if (const Tensor mask = joined_mask(masks, parts[0], parts[1], is_batched); mask.defined())
    scores = mask.dtype() == DType::boolean ? where(mask, scores, kHidden) : scores + mask;
  if (masks.causal) {
    const Tensor pairs = ones({scores.size(2), scores.size(3)}, {DType::boolean, scores.device()});
    scores = where(tril(pairs), scores, kHidden);
  }
  const Tensor is_blind = all(scores == kHidden, {-1}, /*keepdim=*/true);
  const Tensor weights =
      dropout(where(is_blind, 0, softmax(where(is_blind, 0, scores), -1)), dropout_, is_training());
  return {join_heads(matmul(weights, parts[2]), is_batched),
          is_batched ? weights : weights.squeeze(0)};
}

}  // namespace heddle::nn
