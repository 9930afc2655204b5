#pragma once

#include <heddle/tensor/experts.h>
#include <heddle/tensor/quantized.h>

namespace heddle::tensors {

/// That of the product. Throws `ValueError` unless the two fit, and the scales take no gradient.
Shape linear_shape(const char* operation, const Tensor& x, const QuantizedWeight& weight);

/// As `embed_tokens` of a tensor.
Tensor embed_tokens(const Tensor& ids, const QuantizedWeight& table, DType dtype);

/// `swiglu_experts` for `gate_up` [E * 2 * I, H] and `down` [E * H, I].
Tensor swiglu_experts(const Tensor& x, const ExpertChoices& choices, const QuantizedWeight& gate_up,
                      const QuantizedWeight& down);

}  // namespace heddle::tensors
