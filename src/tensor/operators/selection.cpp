// The operators that choose among their operands.
#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/operators/declare.h"
#include "tensor/operators/extremes.h"
#include "tensor/promotion.h"

namespace heddle {
namespace tensors {
namespace {

/// Nothing where the operand has lost, and half where the two are equal.
Tensor share(Grad grad, const Tensor& lost, const Tensor& equal) {
  return where(lost, 0, where(equal, grad * 0.5, grad));
}

const Pointwise* refuse_wide_bounds(OperandSpan operands, DType common) {
  for (const TensorOrScalar& bound : operands) {
    const auto& number = Access::scalar_of(bound);
    if (number && is_integer(common)) require_fit("clamp", *number, common);
  }
  return nullptr;
}

}  // namespace

constexpr Pointwise maximum_op = Pointwise{
    "maximum", Typing::promoted, [](X a, X b) { return larger(a, b); },
    [](Grad grad, First a, GivenSecond b) { return share(grad, a < b, a == b); },
    [](Grad grad, GivenFirst a, Second b) {
      return share(grad, a > b, a == b);
    }}.plain();
constexpr Pointwise minimum_op = Pointwise{
    "minimum", Typing::promoted, [](X a, X b) { return smaller(a, b); },
    [](Grad grad, First a, GivenSecond b) { return share(grad, a > b, a == b); },
    [](Grad grad, GivenFirst a, Second b) {
      return share(grad, a < b, a == b);
    }}.plain();
constexpr Pointwise fmax_op{
    "fmax", Typing::promoted, [](X a, X b) { return max(a, b); },
    [](Grad grad, First a, Second b) { return where((a >= b) | isnan(b), grad, 0); },
    [](Grad grad, First a, Second b) { return where((a >= b) | isnan(b), 0, grad); }};
constexpr Pointwise fmin_op{
    "fmin", Typing::promoted, [](X a, X b) { return min(a, b); },
    [](Grad grad, First a, Second b) { return where((a <= b) | isnan(b), grad, 0); },
    [](Grad grad, First a, Second b) { return where((a <= b) | isnan(b), 0, grad); }};
constexpr Pointwise clamp_min_op =
    Pointwise{"clamp_min", Typing::promoted, [](X x, X low) { return larger(x, low); },
              [](Grad grad, First x, GivenSecond low) { return where(x >= low, grad, 0); },
              [](Grad grad, GivenFirst x, Second low) { return where(x < low, grad, 0); }}
        .plain()
        .refined_by(refuse_wide_bounds);
constexpr Pointwise clamp_max_op =
    Pointwise{"clamp_max", Typing::promoted, [](X x, X high) { return smaller(x, high); },
              [](Grad grad, First x, GivenSecond high) { return where(x <= high, grad, 0); },
              [](Grad grad, GivenFirst x, Second high) { return where(x > high, grad, 0); }}
        .plain()
        .refined_by(refuse_wide_bounds);

namespace {

constexpr Pointwise clamp_op = Pointwise{
    "clamp",
    Typing::promoted,
    [](X x, X low, X high) { return smaller(larger(x, low), high); },
    [](Grad grad, First x, GivenSecond low, GivenThird high) {
      return where((x >= low) & (x <= high), grad, 0);
    },
    [](Grad grad, First x, Second low, GivenThird high) {
      return where((x < low) & (low < high), grad, 0);
    },
    [](Grad grad, First x, GivenSecond low, Third high) {
      return where((x > high) | (high < low), grad, 0);
    }}.plain()
                                   .refined_by(refuse_wide_bounds);

constexpr Pointwise where_op = Pointwise{
    "where",
    Typing::selection,
    [](X condition, X a, X b) { return select(condition, a, b); },
    {},
    [](Grad grad, First condition) { return where(condition, grad, 0); },
    [](Grad grad, First condition) {
      return where(condition, 0, grad);
    }}.plain();

constexpr Pointwise masked_fill_op = Pointwise{
    "masked_fill",
    Typing::converting,
    [](X x, X mask, X value) { return select(mask, cast(value, x.dtype()), x); },
    [](Grad grad, Second mask) { return where(mask, 0, grad); },
    {},
    [](Grad grad, Second mask) {
      return where(mask, grad, 0);
    }}.plain();

constexpr Pointwise nan_to_num_op{"nan_to_num", Typing::floating,
                                  [](X x, X nan, X above, X below) {
                                    return select(isinf(x), select(x > 0, above, below),
                                                  select(isnan(x), nan, x));
                                  },
                                  [](Grad grad, First x) { return where(isfinite(x), grad, 0); }};

void check_fill(const Tensor& x, const Tensor& mask, const TensorOrScalar& value) {
  HEDDLE_REQUIRE(mask.dtype() == DType::boolean,
                 "masked_fill: the mask holds {}, and must hold bool; compare it with 0",
                 mask.dtype());
  if (const auto& number = Access::scalar_of(value))
    return require_fit("masked_fill", *number, x.dtype());
  const Tensor& tensor = Access::tensor_of(value);
  HEDDLE_REQUIRE(tensor.dim() == 0 && (is_complex(x.dtype()) || !is_complex(tensor.dtype())),
                 "masked_fill: the value is {}, and must be one number that fits {}; use where",
                 Form::of(tensor).text(), x.dtype());
}

using Bound = const std::optional<TensorOrScalar>&;

void check_bounds(Bound low, Bound high) {
  HEDDLE_REQUIRE(low || high, "clamp: give at least one bound");
}

}  // namespace
}  // namespace tensors

using namespace tensors;

Tensor where(const Tensor& condition, const TensorOrScalar& a, const TensorOrScalar& b) {
  return apply(where_op, {condition, a, b});
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const TensorOrScalar& value) {
  check_fill(x, mask, value);
  return apply(masked_fill_op, {x, mask, value});
}
const Tensor& Tensor::masked_fill_(const Tensor& mask, const TensorOrScalar& value) const {
  check_fill(*this, mask, value);
  return apply_in_place(*this, masked_fill_op, {*this, mask, value});
}

Tensor clamp(const Tensor& x, Bound low, Bound high) {
  check_bounds(low, high);
  if (low && high) return apply(clamp_op, {x, *low, *high});
  return low ? clamp_min(x, *low) : clamp_max(x, *high);
}
const Tensor& Tensor::clamp_(Bound low, Bound high) const {
  check_bounds(low, high);
  if (low && high) return apply_in_place(*this, clamp_op, {*this, *low, *high});
  return low ? clamp_min_(*low) : clamp_max_(*high);
}

Tensor nan_to_num(const Tensor& x, double nan, std::optional<double> posinf,
                  std::optional<double> neginf) {
  if (is_complex(x.dtype()))
    return complex(nan_to_num(real(x), nan, posinf, neginf),
                   nan_to_num(imag(x), nan, posinf, neginf));
  if (!is_floating(x.dtype())) return x.clone();
  const double largest = largest_of(x.dtype());
  return apply(nan_to_num_op, {x, nan, posinf.value_or(largest), neginf.value_or(-largest)});
}
const Tensor& Tensor::nan_to_num_(double nan, std::optional<double> posinf,
                                  std::optional<double> neginf) const {
  if (is_complex(dtype())) view_as_real(*this).nan_to_num_(nan, posinf, neginf);
  if (!is_floating(dtype())) return *this;
  const double largest = largest_of(dtype());
  return apply_in_place(*this, nan_to_num_op,
                        {*this, nan, posinf.value_or(largest), neginf.value_or(-largest)});
}

Tensor isclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  HEDDLE_REQUIRE(a.dtype() == b.dtype(),
                 "isclose: the tensors hold {} and {}; convert one with `to`", a.dtype(),
                 b.dtype());
  HEDDLE_REQUIRE(rtol >= 0 && atol >= 0,
                 "isclose: the tolerances are {} and {}, and cannot be negative", rtol, atol);
  const Composition call("isclose", {a, b});
  const NoGrad no_grad;
  const DType dtype = is_continuous(a.dtype()) ? a.dtype() : DType::f32;
  const Tensor distance = abs(a.to(dtype) - b.to(dtype));
  const Tensor close =
      (a == b) | (isfinite(distance) & (distance <= atol + abs(rtol * b.to(dtype))));
  return call.result(equal_nan ? close | (isnan(a) & isnan(b)) : close);
}

}  // namespace heddle
