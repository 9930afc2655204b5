#pragma once

#include <heddle/tensor/experts.h>
#include <heddle/tensor/quantized.h>

namespace heddle::tensors {

/// That of the product. Throws `ValueError` unless the two fit, and the scales take no gradient.
Shape linear_shape(const char* operation, const Tensor& x, const QuantizedWeight& weight);

inline Tensor finite_or_nan(const Tensor& x) { return x + x * 0; }

/// `QuantizedWeight::quantize` for NF4.
QuantizedWeight quantize_nf4(const Tensor& weight, std::int64_t block_size);

/// The least and the most code of `fake_quantize`. Throws `ValueError` for other `bits`.
std::pair<int, int> code_range(const char* operation, int bits, bool is_signed);

/// As `embed_tokens` of a tensor.
Tensor embed_tokens(const Tensor& ids, const QuantizedWeight& table, DType dtype);

/// `swiglu_experts` for `gate_up` [E * 2 * I, H] and `down` [E * H, I].
Tensor swiglu_experts(const Tensor& x, const ExpertChoices& choices, const QuantizedWeight& gate_up,
                      const QuantizedWeight& down);

}  // namespace heddle::tensors
