// What models need of modules with quantised weights.
#pragma once

#include <heddle/nn/layers.h>

namespace heddle::nn {

/// [out, in], or undefined for quantised weights.
inline Tensor dense_matrix(const MatrixLayer& layer) {
  return layer.is_transposed() && layer.weight().defined() ? layer.weight().t() : layer.weight();
}

/// `tensors::embed_tokens`, for a table that may be quantised.
Tensor embed_tokens(const Tensor& ids, const Embedding& table);

/// Gives the "experts" of a `MoE` the weights [E * 2 * I, H] and [E * H, I] in place of its own.
void set_quantized_experts(Module& experts, const QuantizedWeight& gate_up,
                           const QuantizedWeight& down);

}  // namespace heddle::nn
