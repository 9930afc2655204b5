// Products of vectors and matrices.
#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle {

/// As PyTorch's: vectors, matrices, and batches of matrices that broadcast.
Tensor matmul(const Tensor& a, const Tensor& b);

/// `x * weight^T + bias`, for `x` [..., K], `weight` [N, K] and an optional `bias` [N].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace heddle
