#include <heddle/nn/norms.h>

#include "nn/hybrid/pass.h"
#include "nn/parameters.h"

namespace heddle::nn {

Indexer::Indexer(std::int64_t width, const IndexerOptions& indexer, const ModuleOptions& options)
    : width_(width), own_(indexer) {
  const char* name = "Indexer";
  require_size(name, "the width", width);
  require_size(name, "the latent's width", own_.latent_width.value_or(width));
  require_size(name, "the number of heads", own_.heads, kMostHeads);
  require_size(name, "top_k", own_.top_k, dnn::compressed::kMostChosen);
  require_head(name, "the head size", own_.head_size, own_.rotary, own_.epsilon);
  register_module("wq_b", Linear(own_.latent_width.value_or(width), own_.heads * own_.head_size,
                                 false, options));
  if (own_.makes_keys) {
    register_module("wk", Linear(width, own_.head_size, false, options));
    register_module("k_norm", LayerNorm({own_.head_size}, {.epsilon = own_.epsilon}, options));
  }
  register_module("weights_proj", Linear(width, own_.heads, false, options));
  add_frequencies(*this, own_.rotary, options);
}

Tensor Indexer::turn(const Tensor& heads, const Tensor& angles) const {
  if (own_.turns_neighbours) return tensors::turn_pairs(heads, angles);
  const auto parts =
      heads.split_with_sizes({own_.rotary.size, own_.head_size - own_.rotary.size}, 2);
  return cat({rotate(parts[0], angles), parts[1]}, 2);
}

IndexerInputs Indexer::project(const Tensor& x, const IndexerContext& context) const {
  const char* name = "Indexer";
  require_tokens(name, x, width_);
  const Tensor& latent = context.latent.defined() || own_.latent_width ? context.latent : x;
  require_tokens(name, latent, own_.latent_width.value_or(width_));
  const Shape leading{x.size(0), x.size(1)};
  HEDDLE_REQUIRE(latent.size(0) == x.size(0) && latent.size(1) == x.size(1),
                 "{}: the latent has the shape {}, and the input {}", name,
                 to_string(latent.shape()), to_string(x.shape()));
  HEDDLE_REQUIRE(own_.makes_keys || context.keys.defined(),
                 "{}: it makes no keys, and was given none", name);
  const Visibility& seen = context.visibility;
  const tensors::KeyTensors tokens = tensors::batch_tokens(name, x, seen.mask, seen.first_position);
  const Tensor angles = angles_at(*this, own_.rotary, tokens.positions);
  const Tensor rows = token_rows(x.detach(), tokens.valid);
  const Tensor heads = child<Layer>("wq_b").forward(token_rows(latent.detach(), tokens.valid));
  const Tensor queries = turn(heads.unflatten(1, {own_.heads, own_.head_size}), angles);
  Tensor keys = context.keys;
  if (!keys.defined()) {
    const Tensor own = child<Layer>("k_norm").forward(child<Layer>("wk").forward(rows));
    keys = turn(own.unsqueeze(1), angles).squeeze(1).to(queries.dtype()).unflatten(0, leading);
  }
  const Tensor weights =
      index_weights(child<Layer>("weights_proj"), rows, own_.heads, own_.head_size);
  return {queries.unflatten(0, leading), keys, weights.unflatten(0, leading)};
}

Tensor Indexer::forward(const Tensor& x, const IndexerContext& context) const {
  const Visibility& seen = context.visibility;
  HEDDLE_REQUIRE(
      context.keys.defined() || (seen.first_position == 0 && seen.ratio == 1),
      "Indexer: its own keys are one for each token from position 0; with another ratio or "
      "first position, give it the keys");
  const NoGrad untaped;
  return select_entries(project(x, context), own_.top_k, seen);
}

Tensor index_weights(const Layer& projection, const Tensor& x, std::int64_t heads,
                     std::int64_t head_size) {
  const Tensor weights = projection.forward(x);
  HEDDLE_REQUIRE(weights.size(1) == heads, "Indexer: weights_proj gives {} weights for {} heads",
                 weights.size(1), heads);
  return weights.to(DType::f32) * (1 / std::sqrt(heads * head_size));
}

}  // namespace heddle::nn
