// SwiGLU's gradient between two layers that have low-rank products.
#pragma once

#include <heddle/blas.h>

namespace heddle::blas {

/// With `h = silu(left half) * right half`, for I columns in each half. All are of one dtype.
struct SwigluInputs {
  View halves;      ///< [M, 2 * I], with whole vectors in each half.
  View h_gradient;  ///< [M, I], with whole vectors.
  View up;          ///< [2 * I, R], of the layer before.
  View reduced;     ///< [M, R], likewise.
  View next_thin;   ///< [M, S]: the gradient of what the next layer reduces `h` to.
};

struct SwigluGradients {
  View halves;     ///< As the input.
  View reduced;    ///< [M, R]: `halves * up`.
  View up;         ///< [2 * I, R]: `halves^T * reduced`.
  View next_down;  ///< [S, I]: `next_thin^T * h`.
};

/// Whether `swiglu_backward` has a kernel for a half of `columns`, and the ranks R and S.
bool has_swiglu_backward(const Target& target, DType dtype, std::int64_t rows, std::int64_t columns,
                         std::int64_t rank, std::int64_t next_rank);

/// It reads and writes each wide matrix once, and never stores `h`. Sums have a fixed order.
void swiglu_backward(const Stream& stream, const SwigluGradients& gradients,
                     const SwigluInputs& inputs);

}  // namespace heddle::blas
