// The product that the other matrix operators are made of.
#pragma once

#include <heddle/tensor/tensor.h>

#include "tensor/operators/parts.h"

namespace heddle::tensors {

/// `matmul`, under another operator's name and without autocast. A `bias` has the factors' dtype
/// and broadcasts to the result.
Tensor multiply(const char* name, const Tensor& a, const Tensor& b, const Tensor& bias = {});

/// Queues `out = a * b + bias`, off the tape, for matrices whose batches broadcast. A `bias` is one
/// that `queue_gemm` takes.
void queue_product(const char* name, const Tensor& out, const Tensor& a, const Tensor& b,
                   const Tensor& bias = {});

/// An operand of `beta * x + alpha * a * b`. One in f16 is widened, as either term could overflow
/// where the sum does not.
inline Tensor before_scaling(const Tensor& operand, const Scalar& beta, const Scalar& alpha) {
  const bool is_one_term = is_exactly(beta, 0) && is_exactly(alpha, 1);
  return operand.dtype() == DType::f16 && !is_one_term ? operand.to(DType::f32) : operand;
}

bool is_column_major(const Tensor& matrices);

/// Throws unless the two share a device and a dtype that can be multiplied.
void require_factors(const char* name, const Tensor& a, const Tensor& b);

/// The shape of `x * weight^T`, for a matrix of weights.
Shape linear_shape(const char* name, const Tensor& x, const Tensor& weight);

}  // namespace heddle::tensors
