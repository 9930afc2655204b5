// Matrix multiplication on views of buffers.
#pragma once

#include <heddle/runtime.h>

namespace heddle::blas {

/// Treats the product's columns as attention heads: turns the first of them by each row's angles,
/// and sends the last of them to a paged cache in place of the output.
struct Heads {
  /// f32 [M, D], from `dnn::rotary_angles`. D is the size of a head.
  View angles;
  /// How many heads are turned: the queries and the keys.
  std::int64_t rotated = 0;
  /// [pages, H, page size, D], which takes the last H heads: the keys, then the values.
  View cache;
  /// i32 [M]: `page * page size + place` for each row. A row whose slot is not in the cache stores
  /// nothing there.
  View slots;
};

/// What `gemm` does besides multiplying, in this order and in f32. All of it is optional.
struct Fusion {
  /// [K]: RMS-normalises each row of `a`, and scales it by this.
  View norm_weight;
  float norm_epsilon = 1e-6F;
  /// Scales the product.
  float alpha = 1;
  /// [N]: added to each row.
  View bias;
  /// Gives `silu(left half) * right half`, so the output has N / 2 columns.
  bool swiglu = false;
  /// The output has N - H * D columns. It excludes `swiglu` and `residual`.
  Heads heads;
  /// Has the output's shape, and is added last. It may be the output itself.
  View residual;
};

/// Queues `out = a * b` for `a` [M, K] and `b` [K, N], summing in f32.
///
/// Each view holds f32, f16 or bf16 and has any strides; a weight matrix [N, K] is passed as
/// `weight.transpose(0, 1)`. Throws `ValueError` where the shapes differ or `out` overlaps an
/// input.
void gemm(const Stream& stream, const View& out, const View& a, const View& b,
          const Fusion& fusion = {});

/// Queues `out = a * b` for each matrix of `a` [..., M, K] and `b` [..., K, N]. All three have the
/// same leading sizes and any strides; a stride of 0 shares one matrix among products.
///
/// They hold one dtype: an integer, whose sums wrap, f16 or bf16, which are summed in f32, f32 or
/// f64. It is one launch, except that large matrices of a dtype that `gemm` takes go there in turn.
void gemm_batched(const Stream& stream, const View& out, const View& a, const View& b);

}  // namespace heddle::blas
