// Sums, products and quotients.
#include "base/fail.h"
#include "runtime/program.h"
#include "tensor/checks.h"
#include "tensor/operators/declare.h"
#include "tensor/promotion.h"
#include "tensor/queue.h"

namespace heddle {
namespace tensors {
namespace {

/// Whether a remainder with the dividend's sign is not the one with the divisor's.
kernel::Value has_other_sign(X rest, X divisor) {
  return (rest != 0) & ((rest < 0) != (divisor < 0));
}

/// Python's `//`. `floor(a / b)` would be one too many where the quotient rounds up to a whole.
kernel::Value floored_quotient(X a, X b) {
  const kernel::Value rest = a % b;
  const kernel::Value borrow = cast(has_other_sign(rest, b), a.dtype());
  if (!is_float(a)) return a / b - borrow;
  const kernel::Value whole = round((a - rest) / b - borrow);
  return select(b == 0, a / b, select(whole == 0, copysign(whole, a / b), whole));
}

/// Where that needs no wait for a GPU.
const Pointwise* refuse_zero_divisor(OperandSpan operands, DType common) {
  if (is_continuous(common)) return nullptr;
  const auto& number = Access::scalar_of(operands[1]);
  const Tensor& divisor = Access::tensor_of(operands[1]);
  if (!number && (!is_host(divisor.device()) || runtime::is_capturing(queue_of(divisor).stream())))
    return nullptr;
  if (number) require_fit("division", *number, common);
  // It is the narrowed divisor that counts.
  const bool is_zero = number ? number->to<std::uint64_t>() << (64 - 8 * size_of(common)) == 0
                              : !all(divisor.to(common)).item<bool>();
  HEDDLE_REQUIRE(!is_zero, "division: an integer divisor is zero");
  return nullptr;
}

}  // namespace

constexpr Pointwise add_op =
    Pointwise{"add", Typing::promoted, [](X a, X b) { return a + b; }, kOne, kOne}.plain().packed();
constexpr Pointwise sub_op =
    Pointwise{"sub", Typing::numeric, [](X a, X b) { return a - b; }, kOne, kMinusOne}
        .plain()
        .packed();
constexpr Pointwise mul_op = Pointwise{
    "mul", Typing::promoted, [](X a, X b) { return a * b; },
    [](Grad grad, GivenSecond b) { return grad * b; },
    [](Grad grad, GivenFirst a) {
      return grad * a;
    }}.packed();
constexpr Pointwise div_op{"div", Typing::floating, [](X a, X b) { return a / b; },
                           [](Grad grad, GivenSecond b) { return grad / b; },
                           [](Grad grad, GivenFirst a, Second b) { return -grad * (a / b / b); }};

constexpr Pointwise floor_divide_op =
    Pointwise{"floor_divide", Typing::numeric, [](X a, X b) { return floored_quotient(a, b); },
              kZero, kZero}
        .refined_by(refuse_zero_divisor);
constexpr Pointwise trunc_divide_op =
    Pointwise{"trunc_divide", Typing::numeric,
              [](X a, X b) { return is_float(a) ? trunc(a / b) : a / b; }, kZero, kZero}
        .refined_by(refuse_zero_divisor);
constexpr Pointwise remainder_op = Pointwise{
    "remainder", Typing::numeric,
    [](X a, X b) { return select(has_other_sign(a % b, b), a % b + b, a % b); }, kOne,
    [](Grad grad, GivenFirst a, Second b) {
      return -grad * floor_divide(a, b);
    }}.refined_by(refuse_zero_divisor);
constexpr Pointwise fmod_op = Pointwise{
    "fmod", Typing::numeric, [](X a, X b) { return a % b; }, kOne,
    [](Grad grad, GivenFirst a, Second b) {
      return -grad * trunc_divide(a, b);
    }}.refined_by(refuse_zero_divisor);

namespace {

constexpr Pointwise add_scaled_op{"add_scaled", Typing::promoted,
                                  [](X a, X b, X alpha) { return a + alpha * b; }, kOne,
                                  [](Grad grad, GivenThird alpha) { return grad * alpha; }};
constexpr Pointwise addcmul_op = Pointwise{
    "addcmul",
    Typing::numeric,
    [](X x, X a, X b, X value) { return x + value * a * b; },
    kOne,
    [](Grad grad, Third b, GivenFourth value) { return grad * (b * value); },
    [](Grad grad, Second a, GivenFourth value) {
      return grad * (a * value);
    }}.with_wide_derivatives();
constexpr Pointwise addcdiv_op{
    "addcdiv",
    Typing::floating,
    [](X x, X a, X b, X value) { return x + value * (a / b); },
    kOne,
    [](Grad grad, Third b, GivenFourth value) { return grad * (value / b); },
    [](Grad grad, Second a, Third b, GivenFourth value) { return -grad * (a / b / b * value); }};
// From the nearer end, so that both ends are exact.
constexpr Pointwise lerp_op{
    "lerp",
    Typing::floating,
    [](X start, X end, X weight) {
      const kernel::Value way = end - start;
      return select(abs(weight) < 0.5, start + weight * way, end - (1 - weight) * way);
    },
    [](Grad grad, Third weight) { return grad * (1 - weight); },
    [](Grad grad, GivenThird weight) { return grad * weight; },
    [](Grad grad, First start, Second end) { return grad * (end - start); }};

/// A factor does not take part in promotion, so one of a higher kind than the operands is refused.
Scalar checked_factor(const char* operation, Scalar factor, Operands operands) {
  const DType common = common_dtype(operation, operands);
  if (common == DType::boolean && is_integer(factor.dtype())) return factor.to<bool>();
  HEDDLE_REQUIRE(keeps_kind(factor.dtype(), common),
                 "{}: a factor of {} cannot scale operands of {}", operation, factor.dtype(),
                 common);
  return factor;
}

Scalar negated_factor(Scalar factor, Operands operands) {
  HEDDLE_REQUIRE(common_dtype("sub", operands) != DType::boolean,
                 "sub: it does not take bools; convert them with `to` first");
  const DType dtype = checked_factor("sub", factor, operands).dtype();
  if (is_complex(dtype)) return -factor.to<std::complex<double>>();
  return is_floating(dtype) ? Scalar(-factor.to<double>()) : Scalar(0 - factor.to<std::uint64_t>());
}

}  // namespace
}  // namespace tensors

using namespace tensors;

Tensor add(const TensorOrScalar& a, const TensorOrScalar& b, Scalar alpha) {
  return apply(add_scaled_op, {a, b, checked_factor("add", alpha, {a, b})});
}
const Tensor& Tensor::add_(const TensorOrScalar& other, Scalar alpha) const {
  return apply_in_place(*this, add_scaled_op,
                        {*this, other, checked_factor("add", alpha, {*this, other})});
}

Tensor sub(const TensorOrScalar& a, const TensorOrScalar& b, Scalar alpha) {
  return add(a, b, negated_factor(alpha, {a, b}));
}
const Tensor& Tensor::sub_(const TensorOrScalar& other, Scalar alpha) const {
  return add_(other, negated_factor(alpha, {*this, other}));
}

Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b, Scalar value) {
  return apply(addcmul_op, {x, a, b, checked_factor("addcmul", value, {x, a, b})});
}
const Tensor& Tensor::addcmul_(const Tensor& a, const Tensor& b, Scalar value) const {
  return apply_in_place(*this, addcmul_op,
                        {*this, a, b, checked_factor("addcmul", value, {*this, a, b})});
}

Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b, Scalar value) {
  return apply(addcdiv_op, {x, a, b, value});
}
const Tensor& Tensor::addcdiv_(const Tensor& a, const Tensor& b, Scalar value) const {
  return apply_in_place(*this, addcdiv_op, {*this, a, b, value});
}

Tensor lerp(const Tensor& start, const Tensor& end, const TensorOrScalar& weight) {
  return apply(lerp_op, {start, end, weight});
}
const Tensor& Tensor::lerp_(const Tensor& end, const TensorOrScalar& weight) const {
  return apply_in_place(*this, lerp_op, {*this, end, weight});
}

}  // namespace heddle
