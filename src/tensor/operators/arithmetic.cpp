// Pointwise operators of two or three operands.
#include <heddle/tensor/pointwise.h>

#include "tensor/operators/extremes.h"
#include "tensor/pointwise.h"

namespace heddle {
namespace {

using tensors::Pointwise;
using tensors::Typing;
using X = const kernel::Value&;
using Argument = const TensorOrScalar&;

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

kernel::Value power(X base, X exponent) {
  if (!is_floating(base.dtype())) return integer_power(base, exponent);
  // Most exponents are 2, where a product is both quicker and exact.
  kernel::Variable result = base * base;
  kernel::if_(exponent != 2, [&] { result = kernel::pow(base, exponent); });
  return result;
}

constexpr Pointwise kAdd =
    Pointwise{"add", Typing::promoted, [](X a, X b) { return a + b; }}.packed();
constexpr Pointwise kSub =
    Pointwise{"sub", Typing::numeric, [](X a, X b) { return a - b; }}.packed();
constexpr Pointwise kMul =
    Pointwise{"mul", Typing::promoted, [](X a, X b) { return a * b; }}.packed();
constexpr Pointwise kDiv{"div", Typing::floating, [](X a, X b) { return a / b; }};
constexpr Pointwise kPow{"pow", Typing::numeric, [](X a, X b) { return power(a, b); }};
constexpr Pointwise kMaximum{"maximum", Typing::promoted,
                             [](X a, X b) { return tensors::larger(a, b); }};
constexpr Pointwise kMinimum{"minimum", Typing::promoted,
                             [](X a, X b) { return tensors::smaller(a, b); }};
constexpr Pointwise kEq{"eq", Typing::predicate, [](X a, X b) { return a == b; }};
constexpr Pointwise kNe{"ne", Typing::predicate, [](X a, X b) { return a != b; }};
constexpr Pointwise kLt{"lt", Typing::predicate, [](X a, X b) { return a < b; }};
constexpr Pointwise kLe{"le", Typing::predicate, [](X a, X b) { return a <= b; }};
constexpr Pointwise kGt{"gt", Typing::predicate, [](X a, X b) { return a > b; }};
constexpr Pointwise kGe{"ge", Typing::predicate, [](X a, X b) { return a >= b; }};
constexpr Pointwise kWhere{"where", Typing::selection,
                           [](X condition, X a, X b) { return select(condition, a, b); }};

}  // namespace

Tensor add(Argument a, Argument b) { return apply(kAdd, {a, b}); }
Tensor sub(Argument a, Argument b) { return apply(kSub, {a, b}); }
Tensor mul(Argument a, Argument b) { return apply(kMul, {a, b}); }
Tensor div(Argument a, Argument b) { return apply(kDiv, {a, b}); }
Tensor pow(Argument base, Argument exponent) { return apply(kPow, {base, exponent}); }
Tensor maximum(Argument a, Argument b) { return apply(kMaximum, {a, b}); }
Tensor minimum(Argument a, Argument b) { return apply(kMinimum, {a, b}); }
Tensor eq(Argument a, Argument b) { return apply(kEq, {a, b}); }
Tensor ne(Argument a, Argument b) { return apply(kNe, {a, b}); }
Tensor lt(Argument a, Argument b) { return apply(kLt, {a, b}); }
Tensor le(Argument a, Argument b) { return apply(kLe, {a, b}); }
Tensor gt(Argument a, Argument b) { return apply(kGt, {a, b}); }
Tensor ge(Argument a, Argument b) { return apply(kGe, {a, b}); }

Tensor where(const Tensor& condition, Argument a, Argument b) {
  return apply(kWhere, {condition, a, b});
}

const Tensor& Tensor::add_(Argument other) const {
  return apply_in_place(*this, kAdd, {*this, other});
}
const Tensor& Tensor::sub_(Argument other) const {
  return apply_in_place(*this, kSub, {*this, other});
}
const Tensor& Tensor::mul_(Argument other) const {
  return apply_in_place(*this, kMul, {*this, other});
}
const Tensor& Tensor::div_(Argument other) const {
  return apply_in_place(*this, kDiv, {*this, other});
}
const Tensor& Tensor::pow_(Argument exponent) const {
  return apply_in_place(*this, kPow, {*this, exponent});
}

}  // namespace heddle
