// What `fused_linear` shares with its gradients, and with the loss that is made on it.
#pragma once

#include <heddle/tensor/quantized.h>

#include "tensor/call.h"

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

/// What a derivative holds of weights that are on the tape.
struct SavedWeight {
  static constexpr int kPlaces = 3;
  /// Takes the call's next `kPlaces`, of which this is the `first`.
  static SavedWeight save(Primitive& call, int first, const LinearWeight& weight);
  LinearWeight restore(const Backward& back) const;

  int first;
  std::optional<QuantizedWeight::Format> format;
};

/// `fused_linear` after autocast. Off the tape, it can also fill `blas::Fusion::halves`.
Tensor run_linear(const Tensor& x, const LinearWeight& weight, const LinearFusion& fusion,
                  const Tensor& halves = {});

/// The same on the tape, for arguments whose shapes `run_linear` has checked.
Tensor record_linear(const Tensor& x, const LinearWeight& weight, const LinearFusion& fusion);

/// `fused_linear` with `fusion`, which has `swiglu`, and then again with `next_fusion`.
Tensor swiglu_mlp(const Tensor& x, const LinearWeight& weight, const LinearFusion& fusion,
                  const LinearWeight& next_weight, const LinearFusion& next_fusion);

}  // namespace heddle::tensors
