// Products of vectors, matrices and tensors, as PyTorch's. Factors share one dtype, which is any
// that has arithmetic but bool. f16 and bf16 are summed in f32, and integers wrap.
#pragma once

#include <string_view>
#include <vector>

#include <heddle/tensor/tensor.h>

namespace heddle {

/// Whether products and convolutions of f32 may run on tensor cores, which round the factors to 11
/// significant bits. It is off until it is set, and holds for the calls that any thread makes from
/// then on.
bool allows_tf32();
void set_allow_tf32(bool allowed);

/// Vectors, matrices, and batches of matrices that broadcast.
Tensor matmul(const Tensor& a, const Tensor& b);
/// [M, K] by [K, N].
Tensor mm(const Tensor& a, const Tensor& b);
/// [B, M, K] by [B, K, N].
Tensor bmm(const Tensor& a, const Tensor& b);
/// These two round the sums to another dtype: f32, f16 or bf16 for factors of one of those, and one
/// of those or any integer for integers. A sum wraps only as the result's dtype does, or at 64
/// bits.
Tensor mm(const Tensor& a, const Tensor& b, DType out_dtype);
Tensor bmm(const Tensor& a, const Tensor& b, DType out_dtype);
/// [M, K] by [K].
Tensor mv(const Tensor& matrix, const Tensor& vector);
/// [K] by [K]. It conjugates neither.
Tensor dot(const Tensor& a, const Tensor& b);
/// [M] and [N] to [M, N]. They promote as in `mul`.
Tensor outer(const Tensor& a, const Tensor& b);

/// `beta * x + alpha * mm(a, b)`, where `x` broadcasts. With a `beta` of 0, its NaNs are ignored.
/// Where either term is scaled, f16 is computed as f32. Else only a vector `x` is added before the
/// product is rounded.
Tensor addmm(const Tensor& x, const Tensor& a, const Tensor& b, Scalar beta = 1, Scalar alpha = 1);

/// `x * weight^T + bias`, for `x` [..., K], `weight` [N, K] or [K], and an optional `bias` that
/// broadcasts to the result.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// `(a * scale_a) * (b * scale_b) + bias` for `a` [M, K] and `b` [K, N], which hold fp8, or both
/// i8. The scales are f32, and broadcast to [M, 1] and [1, N]. `bias` [N] is optional. The result
/// holds f32, f16 or bf16. It is quickest where the rows of `a` and the columns of `b` are
/// contiguous.
Tensor scaled_mm(const Tensor& a, const Tensor& b, const Tensor& scale_a, const Tensor& scale_b,
                 const Tensor& bias = {}, DType out_dtype = DType::bf16);

/// One product for each of G groups, which end at i32 `offsets` [G] along an axis of size T: [T, K]
/// by [G, K, N], [G, M, K] by [K, T], or [M, T] by [T, N], which gives [G, M, N]. It never waits
/// for the device. See `blas::gemm_grouped`.
Tensor grouped_mm(const Tensor& a, const Tensor& b, const Tensor& offsets);

/// Sums the products over pairs of axes. The result has the other axes of `a`, then those of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, const Dims& a_dims, const Dims& b_dims);
/// The same over the last `count` axes of `a` and the first of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, int count = 2);

/// Sums products as an equation such as "...ij,...jk->...ik" says. Each letter names an axis, and
/// those that the output lacks are summed. Without "->", the output has the axes of `...` and then
/// the letters that occur once, in ASCII order. A letter twice in an operand takes its diagonal,
/// and axes of size 1 broadcast. The result may be a view of a single operand.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

namespace linalg {

struct Triangle {
  bool upper = false;
  /// Takes the diagonal as ones.
  bool unitriangular = false;
  /// Solves `a * x = b`; or if false, `x * a = b`.
  bool left = true;
};

/// Solves for `x`, reading only that triangle of `a` [..., N, N]. Both hold f32 or f64, and their
/// batches broadcast.
Tensor solve_triangular(const Tensor& a, const Tensor& b, const Triangle& triangle);

}  // namespace linalg
}  // namespace heddle
