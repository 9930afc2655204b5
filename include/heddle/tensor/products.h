// Products of vectors, matrices and tensors, as PyTorch's. Factors share one dtype, which is any
// that has arithmetic but bool. f16 and bf16 are summed in f32, and integers wrap.
#pragma once

#include <string_view>
#include <vector>

#include <heddle/tensor/tensor.h>

namespace heddle {

/// Vectors, matrices, and batches of matrices that broadcast.
Tensor matmul(const Tensor& a, const Tensor& b);
/// [M, K] by [K, N].
Tensor mm(const Tensor& a, const Tensor& b);
/// [B, M, K] by [B, K, N].
Tensor bmm(const Tensor& a, const Tensor& b);
/// [M, K] by [K].
Tensor mv(const Tensor& matrix, const Tensor& vector);
/// [K] by [K]. It conjugates neither.
Tensor dot(const Tensor& a, const Tensor& b);
/// [M] and [N] to [M, N]. They promote as in `mul`.
Tensor outer(const Tensor& a, const Tensor& b);

/// `beta * x + alpha * mm(a, b)`, where `x` broadcasts. With a `beta` of 0, its NaNs are ignored.
Tensor addmm(const Tensor& x, const Tensor& a, const Tensor& b, Scalar beta = 1, Scalar alpha = 1);

/// `x * weight^T + bias`, for `x` [..., K], `weight` [N, K] or [K], and an optional `bias` that
/// broadcasts to the result.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// Sums the products over pairs of axes. The result has the other axes of `a`, then those of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, const Dims& a_dims, const Dims& b_dims);
/// The same over the last `count` axes of `a` and the first of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, int count = 2);

/// Sums products as an equation such as "...ij,...jk->...ik" says. Each letter names an axis, and
/// those that the output lacks are summed. Without "->", the output has the axes of `...` and then
/// the letters that occur once, in ASCII order. A letter twice in an operand takes its diagonal,
/// and axes of size 1 broadcast. The result may be a view of a single operand.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

}  // namespace heddle
