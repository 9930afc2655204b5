// Norms of floats. They compute in f32, or in f64 for that, and give the dtype of `x`. Every weight
// and bias is optional.
#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle {

/// `x / sqrt(mean(x^2) + epsilon) * weight` along the last axis, with a `weight` [K].
Tensor rms_norm(const Tensor& x, const Tensor& weight = {}, double epsilon = 1e-6);

/// Over the last axes, whose sizes are `shape`, as are those of the weight and the bias.
Tensor layer_norm(const Tensor& x, const Shape& shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double epsilon = 1e-5);

// Here `x` is [N, C, ...], and the other tensors are [C].

/// Over each group of neighbouring channels of each sample.
Tensor group_norm(const Tensor& x, std::int64_t groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double epsilon = 1e-5);

/// Over each channel. In training it uses the batch's statistics, and moves the running ones, which
/// may then be left out, towards its mean and its unbiased variance.
Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_variance,
                  const Tensor& weight = {}, const Tensor& bias = {}, bool training = false,
                  double momentum = 0.1, double epsilon = 1e-5);

}  // namespace heddle
