// Causal self-attention for a batch, through its cache or without one.
#pragma once

#include <functional>

#include "llm/batch.h"

namespace heddle::llm {

/// RMS norms of each query and key, which scale by `offset + weight`.
struct HeadNorms {
  Tensor query = {};
  Tensor key = {};
  float epsilon = 0;
  float offset = 0;
};

struct SelfAttention {
  /// Which of the cache's layers is its own.
  std::int64_t layer;
  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t head_size;
  /// How many positions a query sees, if not all.
  std::optional<std::int64_t> window = {};
  std::optional<double> scale = {};

  /// [rows, heads, head size] for such `queries`, and `keys_values` with the keys' heads and then
  /// the values'. `angles` turn the start of each query and key, after any norms.
  Tensor operator()(const Batch& batch, const Tensor& queries, const Tensor& keys_values,
                    const Tensor& angles, const HeadNorms& norms) const;

  /// The same without norms, for a product that gives the three side by side and can place them
  /// itself. Unless it `turns` whole heads, the angles only have to have their shape.
  Tensor after(const std::function<Tensor(const LinearHeads&)>& project, const Batch& batch,
               const Tensor& angles, bool turns = true) const;
};

}  // namespace heddle::llm
