#include "base/fail.h"
#include "tensor/operators/declare.h"
#include "tensor/promotion.h"

namespace heddle {
namespace tensors {
namespace {

/// By squaring. A negative exponent gives the reciprocal, truncated.
kernel::Value integer_power(X base, X exponent) {
  kernel::Variable result = kernel::constant(base.dtype(), 1);
  kernel::Variable square = base;
  kernel::Variable rest = select(exponent < 0, exponent & 1, exponent);
  kernel::while_([&] { return rest > 0; },
                 [&] {
                   result = select((rest & 1) == 1, result * square, result);
                   square *= square;
                   rest >>= 1;
                 });
  return select((exponent < 0) & (abs(base) != 1), 0, result);
}

/// The usual exponents have forms that are both quicker and closer.
const Pointwise* simpler_power(OperandSpan operands, DType common) {
  static constexpr Pointwise kSquare =
      Pointwise{"square", Typing::numeric, [](X x) { return x * x; }}.packed();
  static constexpr Pointwise kCube{"cube", Typing::numeric, [](X x) { return x * x * x; }};
  const auto& given = Access::scalar_of(operands[1]);
  if (!given || is_complex(given->dtype())) return nullptr;
  const auto exponent = given->to<double>();
  HEDDLE_REQUIRE(is_continuous(common) || exponent >= 0,
                 "pow: integers have no negative powers; convert them with `to` first");
  if (is_integer(common)) require_fit("pow", *given, common);
  return exponent == 1      ? &kCopy
         : exponent == 2    ? &kSquare
         : exponent == 3    ? &kCube
         : exponent == 0.5  ? &sqrt_op
         : exponent == -0.5 ? &rsqrt_op
         : exponent == -1   ? &reciprocal_op
                            : nullptr;
}

Tensor power_by_base(Grad grad, const Tensor& base, const TensorOrScalar& exponent) {
  const auto& number = Access::scalar_of(exponent);
  if (!number) {
    const Tensor& tensor = Access::tensor_of(exponent);
    return grad * where(tensor == 0, 0, tensor * pow(base, tensor - 1));
  }
  if (!number->to<bool>()) return zeros_like(grad);
  if (is_complex(number->dtype()))
    return grad * (*number * pow(base, number->to<std::complex<double>>() - 1.0));
  const auto real = number->to<double>();
  return grad * (real * (real == 2 ? base : pow(base, real - 1)));
}

}  // namespace

constexpr Pointwise pow_op = Pointwise{
    "pow", Typing::numeric,
    [](X a, X b) { return is_float(a) ? kernel::pow(a, b) : integer_power(a, b); },
    [](Grad grad, First a, GivenSecond b) { return power_by_base(grad, a, b); },
    [](Grad grad, First a, Second b, Output y) {
      const Tensor is_flat = (a == 0) & (real(b) >= 0);
      return grad * where(is_flat, 0, y * log(a));
    }}.refined_by(simpler_power)
                                 .with_wide_derivatives();

}  // namespace tensors

Tensor square(const Tensor& x) { return pow(x, 2); }
const Tensor& Tensor::square_() const { return pow_(2); }

}  // namespace heddle
