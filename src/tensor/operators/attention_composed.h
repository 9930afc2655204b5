// Attention from ordinary operators: the kernels' twin, for what they do not take.
#pragma once

#include <heddle/tensor/attention.h>

namespace heddle::tensors {

inline constexpr const char* kAttention = "scaled_dot_product_attention";

/// A checked call. Each matrix has four axes, the first of one size, and so has the mask, whose
/// sizes may be 1. The scale is given.
struct AttentionCall {
  Tensor query;
  Tensor key;
  Tensor value;
  AttentionOptions options;
};

/// It stores every score, and can be differentiated any number of times.
Tensor composed_attention(const AttentionCall& call);

/// The gradient of a mask of floats, a few queries at a time. `means` [B, H, queries, 1] are the
/// sums of the result times its gradient.
Tensor mask_gradient(const AttentionCall& call, const Tensor& grad, const Tensor& log_totals,
                     const Tensor& means);

}  // namespace heddle::tensors
