// The operators of a transformer, on the kernels of `blas`, `dnn` and `rng`. They take f32, f16 and
// bf16, and compute in f32. `...` stands for any leading axes, which are flattened into rows. None
// of them waits for a GPU, so all can be captured.
#pragma once

#include <cstdint>
#include <optional>

#include <heddle/tensor/tensor.h>

namespace heddle {

/// Treats a product's columns as attention heads: turns the first of them, and sends the last of
/// them to a paged cache in place of the result.
struct LinearHeads {
  /// f32 [..., D], from `rotary_angles`. D is the size of a head.
  Tensor angles = {};
  /// How many heads are turned: the queries and the keys.
  std::int64_t rotated = 0;
  /// [pages, H, page size, D], which takes the last H heads: the keys, then the values.
  Tensor cache = {};
  /// i32 [...], from `cache_slots`.
  Tensor slots = {};
};

/// Makes weights [N, K] count as `weights + up * down`, without forming that. Both are rounded to
/// the dtype of the input, and their gradients are not.
struct LowRank {
  /// [N, R].
  Tensor up = {};
  /// [R, K].
  Tensor down = {};
  /// [..., R]: in place of `down`, what it makes of the input, as after a dropout.
  Tensor reduced = {};
};

/// What `fused_linear` does besides multiplying, in this order. All of it is optional.
struct LinearFusion {
  /// [K]: RMS-normalises each row of `x`, and scales it by this.
  Tensor norm_weight = {};
  float norm_epsilon = 1e-6F;
  LowRank low_rank = {};
  /// [N].
  Tensor bias = {};
  /// Gives `silu(left half) * right half`, so the result has N / 2 columns.
  bool swiglu = false;
  /// The result has N - H * D columns. It excludes `swiglu` and `residual`.
  LinearHeads heads = {};
  /// Has the result's shape, and is added last.
  Tensor residual = {};
  /// The result's dtype; that of `x` where it is left out.
  std::optional<DType> dtype = {};
};

/// `linear` and the work around it, as one `blas::gemm`. The tensors may differ in dtype.
Tensor fused_linear(const Tensor& x, const Tensor& weight, const LinearFusion& fusion);

/// f32 [..., D]: the cosines and then the sines of i32 or i64 `positions` [...] times f32
/// `frequencies` [D / 2].
Tensor rotary_angles(const Tensor& positions, const Tensor& frequencies);

/// RoPE: turns elements `i` and `i + D / 2` of each head of `x` [..., H, D] by `angles` [..., D].
Tensor rotate(const Tensor& x, const Tensor& angles);

/// Draws i32 tokens [...] from the softmax of `logits` [..., V] over f32 `temperatures` [...]; at
/// 0 the largest logit wins. Each row's draw is fixed by its i64 `seeds` and i32 `draws` [...].
/// A row that holds a NaN, or nothing above minus infinity, gives -1.
Tensor sample(const Tensor& logits, const Tensor& temperatures, const Tensor& seeds,
              const Tensor& draws);

}  // namespace heddle
