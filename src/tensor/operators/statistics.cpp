// Variances and norms. They are compositions, which fuse.
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/operators/declare.h"
#include "tensor/operators/reduce.h"

namespace heddle {

using namespace tensors;

namespace {

// A length has a corner at zero, where its gradient is taken as zero.
constexpr Pointwise length_op{"sqrt", Typing::floating, [](X x) { return sqrt(x); },
                              [](Grad grad, Output y) {
                                const Tensor is_zero = y == 0;
                                return where(is_zero, 0, grad / (2 * where(is_zero, 1, y)));
                              }};

Tensor power_with_corner(const Tensor& size, double exponent) {
  const Tensor is_zero = size == 0;
  return where(is_zero, std::pow(0.0, exponent), pow(where(is_zero, 1, size), exponent));
}

Tensor squared_size(const Tensor& x) {
  return is_complex(x.dtype()) ? square(real(x)) + square(imag(x)) : square(x);
}

/// By two passes, as the mean of the squares would cancel. What the mean's rounding adds is taken
/// off again, so that equal numbers give exactly zero.
Tensor squared_deviations(const Tensor& x, const Dims& dims, bool keepdim, std::int64_t count) {
  const Tensor deviations = x - mean(x, dims, /*keepdim=*/true);
  const Tensor squares = sum(square(deviations), dims, keepdim);
  const Tensor drift = sum(deviations.detach(), dims, keepdim);
  return squares - minimum(nan_to_num(drift / count * drift), squares.detach());
}

/// In the accumulator's dtype.
Tensor variance(const char* name, const Tensor& x, const Dims& dims, bool keepdim,
                double correction) {
  require_floating(name, x, /*or_complex=*/true);
  const ReducedAxes axes(name, x, dims, keepdim);
  const Tensor wide = x.to(accumulator_for(x.dtype()));
  const auto of = [&](const Tensor& part) {
    return squared_deviations(part, dims, keepdim, axes.count());
  };
  const Tensor squares = is_complex(x.dtype()) ? of(real(wide)) + of(imag(wide)) : of(wide);
  return squares / std::max(axes.count() - correction, 0.0);
}

Tensor wide_norm(const Tensor& x, double p, const Dims& dims, bool keepdim) {
  if (p == 2) return apply(length_op, {sum(squared_size(x), dims, keepdim)});
  const Tensor size = abs(x);
  if (p == 1) return sum(size, dims, keepdim);
  if (p == 0) return sum(sign(size) + isnan(size), dims, keepdim);
  if (std::isinf(p)) return p > 0 ? amax(size, dims, keepdim) : amin(size, dims, keepdim);
  return power_with_corner(sum(power_with_corner(size, p), dims, keepdim), 1 / p);
}

}  // namespace

Tensor var(const Tensor& x, const Dims& dims, bool keepdim, double correction) {
  const Composition call("var", {x});
  return call.result(variance("var", x, dims, keepdim, correction).to(real_dtype(x.dtype())));
}

Tensor std(const Tensor& x, const Dims& dims, bool keepdim, double correction) {
  const Composition call("std", {x});
  const Tensor root = apply(length_op, {variance("std", x, dims, keepdim, correction)});
  return call.result(root.to(real_dtype(x.dtype())));
}

Tensor norm(const Tensor& input, double p, const Dims& dims, bool keepdim) {
  const Tensor x = autocast("norm", input);
  require_floating("norm", x, /*or_complex=*/true);
  HEDDLE_REQUIRE(!std::isnan(p), "norm: the order is NaN");
  if (ReducedAxes("norm", x, dims, keepdim).count() == 0 && (p < 0 || std::isinf(p)))
    fail<IndexError>("norm: an empty axis has no norm of order {}", p);
  const Composition call("norm", {x});
  const Tensor wide = wide_norm(x.to(accumulator_for(x.dtype())), p, dims, keepdim);
  return call.result(wide.to(real_dtype(x.dtype())));
}

}  // namespace heddle
