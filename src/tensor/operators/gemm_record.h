#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle::tensors {

/// Queues `out = a * b + bias` for matrices of one dtype that `blas::gemm` takes. `out` was made
/// for it, and `bias` has one element for each column or is undefined. The pointwise calls that
/// follow can run in its kernel.
void queue_gemm(const char* name, const Tensor& out, const Tensor& a, const Tensor& b,
                const Tensor& bias = {});

}  // namespace heddle::tensors
