#include "llm/parts/attention.h"

#include "base/fail.h"
#include "libs/decoding/decoding.h"
#include "tensor/call.h"
#include "tensor/operators/library.h"

namespace heddle::llm {
namespace {

/// What `libs::place_heads` does, on tensors.
Tensor place_heads(const Tensor& queries, const Tensor& keys_values, const HeadNorms& norms,
                   const Tensor& angles, const Tensor& cache, const Tensor& slots) {
  if (tensors::would_record({queries, keys_values, norms.query, norms.key}))
    fail<UnsupportedError>("place_heads: a write to a cache has no gradient; turn gradients off");
  Tensor out = tensors::result_beside(queries, queries.dtype(), queries.shape());
  tensors::run_library(
      "place_heads", {out, cache}, {queries, keys_values, slots, norms.query, norms.key, angles},
      [epsilon = norms.epsilon, offset = norms.offset](const Stream& stream, tensors::Views writes,
                                                       tensors::Views reads) {
        libs::place_heads(stream, writes[0], writes[1], reads[0], reads[1], reads[2],
                          {reads[3], reads[4], epsilon, offset, reads[5]});
      });
  return out;
}

/// Its steps as operators that have gradients. The weight and the angles are optional.
Tensor normalize_and_turn(Tensor x, const Tensor& weight, const HeadNorms& norms,
                          const Tensor& angles) {
  if (weight.defined())
    x = rms_norm(x, norms.offset == 0 ? weight : weight.to(DType::f32) + norms.offset,
                 norms.epsilon);
  if (!angles.defined()) return x;
  const std::int64_t turned = angles.size(1);
  if (turned == x.size(2)) return rotate(x, angles);
  const std::vector<Tensor> parts = x.split_with_sizes({turned, x.size(2) - turned}, 2);
  return cat({rotate(parts[0], angles), parts[1]}, 2);
}

Tensor attend_to_cache(const SelfAttention& self, const Batch& batch, const Tensor& queries) {
  return paged_attention(queries, batch.keys(self.layer),
                         {.scale = self.scale, .window = self.window, .validate = false});
}

Tensor attend_within(const SelfAttention& self, const Batch& batch, const std::vector<Tensor>& qkv,
                     const Tensor& angles, const HeadNorms& norms) {
  const Tensor queries = normalize_and_turn(qkv[0], norms.query, norms, angles);
  const Tensor keys = normalize_and_turn(qkv[1], norms.key, norms, angles);
  // As a view, the values would keep the unturned queries and keys on the tape.
  const Tensor values = angles.defined() && !norms.query.defined() ? qkv[2].clone() : qkv[2];
  return scaled_dot_product_attention(queries.transpose(0, 1), keys.transpose(0, 1),
                                      values.transpose(0, 1),
                                      {.causal = true,
                                       .scale = self.scale,
                                       .enable_gqa = true,
                                       .window = self.window,
                                       .query_offsets = batch.offsets,
                                       .deterministic = true})
      .transpose(0, 1);
}

}  // namespace

Tensor SelfAttention::operator()(const Batch& batch, const Tensor& queries,
                                 const Tensor& keys_values, const Tensor& angles,
                                 const HeadNorms& norms) const {
  if (batch.cache == nullptr) {
    const std::vector<Tensor> halves = keys_values.chunk(2, 1);
    return attend_within(*this, batch, {queries, halves[0], halves[1]}, angles, norms);
  }
  return attend_to_cache(
      *this, batch,
      place_heads(queries, keys_values, norms, angles, batch.cache->layer(layer), batch.slots));
}

Tensor SelfAttention::after(const std::function<Tensor(const LinearHeads&)>& project,
                            const Batch& batch, const Tensor& angles, bool turns) const {
  if (batch.cache == nullptr) {
    const Tensor all = project({}).unflatten(1, {-1, head_size});
    return attend_within(*this, batch, all.split_with_sizes({heads, key_heads, key_heads}, 1),
                         turns ? angles : Tensor(), {});
  }
  const Tensor queries =
      project({angles, turns ? heads + key_heads : 0, batch.cache->layer(layer), batch.slots});
  return attend_to_cache(*this, batch, queries.unflatten(1, {heads, head_size}));
}

}  // namespace heddle::llm
