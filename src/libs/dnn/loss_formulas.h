// The losses of single elements, which the tensor layer's pointwise operators share.
#pragma once

#include <heddle/kernel.h>

namespace heddle::dnn {

/// The least `x * (1 - x)` that the derivative of `binary_cross_entropy` divides by.
inline constexpr float kLeastBinaryVariance = 1e-12F;

inline kernel::Value smooth_l1_of(const kernel::Value& difference, const kernel::Value& beta) {
  const kernel::Value size = abs(difference);
  return select(size < beta, 0.5 * size * size / beta, size - 0.5 * beta);
}

inline kernel::Value binary_cross_entropy_of(const kernel::Value& x, const kernel::Value& target) {
  kernel::assert_((x >= 0) & (x <= 1) & (target >= 0) & (target <= 1),
                  "binary_cross_entropy: the input {} and its target {} must be from 0 to 1", x,
                  target);
  return (target - 1) * max(log1p(-x), -100) - target * max(log(x), -100);
}

/// `-log(sigmoid(x))`.
inline kernel::Value minus_log_sigmoid(const kernel::Value& x) {
  return log1p(exp(-abs(x))) - select(x > 0, 0, x);
}

}  // namespace heddle::dnn
