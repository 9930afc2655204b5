// What `fused_linear` shares with its gradients, and with the loss that is made on it.
#pragma once

#include <heddle/tensor/quantized.h>

namespace heddle::tensors {

/// Weights [N, K] that are `dense` or `quantized`.
struct LinearWeight {
  Tensor dense;
  std::optional<QuantizedWeight> quantized = {};

  std::int64_t columns() const { return (quantized ? quantized->codes() : dense).size(0); }
  /// Decodes quantised weights.
  Tensor matrix(DType dtype) const {
    return quantized ? quantized->dequantize(dtype) : dense.to(dtype);
  }
  /// That of the product with `x`. Throws `ValueError` unless the two fit, and `low_rank` too.
  Shape product_shape(const char* operation, const Tensor& x, const LowRank& low_rank) const;
};

/// `fused_linear` after autocast.
Tensor run_linear(const Tensor& x, const LinearWeight& weight, const LinearFusion& fusion);

/// The same on the tape, for arguments whose shapes `run_linear` has checked.
Tensor record_linear(const Tensor& x, const LinearWeight& weight, const LinearFusion& fusion);

}  // namespace heddle::tensors
