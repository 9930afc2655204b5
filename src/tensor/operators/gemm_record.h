#pragma once

#include <heddle/blas.h>
#include <heddle/tensor/tensor.h>

namespace heddle::tensors {

/// As this process's settings are now.
blas::Options product_options();

/// Queues `out = a * b + bias` for factors of one dtype that `blas::gemm` takes. `out` was made
/// for it, in f16, bf16 or f32, and `bias` has one element for each column or is undefined. The
/// pointwise calls that follow can run in its kernel.
void queue_gemm(const char* name, const Tensor& out, const Tensor& a, const Tensor& b,
                const Tensor& bias = {});

}  // namespace heddle::tensors
