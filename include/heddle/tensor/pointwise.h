// Operators on each element. Operands broadcast and promote as PyTorch's do; tensors share one
// device; f16 and bf16 are computed in f32 and rounded after each operator, fused or not. The
// in-place forms are methods of `Tensor`.
#pragma once

#include <concepts>

#include <heddle/tensor/tensor.h>

namespace heddle {

#define HEDDLE_UNARY(name) Tensor name(const Tensor& x);
#define HEDDLE_BINARY(name) Tensor name(const TensorOrScalar& a, const TensorOrScalar& b);
#include <heddle/tensor/pointwise.def>

Tensor square(const Tensor& x);
/// `a + alpha * b` and `a - alpha * b`.
Tensor add(const TensorOrScalar& a, const TensorOrScalar& b, Scalar alpha);
Tensor sub(const TensorOrScalar& a, const TensorOrScalar& b, Scalar alpha);
/// `x + value * a * b` and `x + value * a / b`.
Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b, Scalar value = 1);
Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b, Scalar value = 1);
/// `start + weight * (end - start)`.
Tensor lerp(const Tensor& start, const Tensor& end, const TensorOrScalar& weight);

/// `a` where the bool `condition` holds, else `b`.
Tensor where(const Tensor& condition, const TensorOrScalar& a, const TensorOrScalar& b);
/// `value` where the bool `mask` holds. The result keeps the dtype of `x`.
Tensor masked_fill(const Tensor& x, const Tensor& mask, const TensorOrScalar& value);
/// One bound may be left out. `high` wins where it is below `low`.
Tensor clamp(const Tensor& x, const std::optional<TensorOrScalar>& low,
             const std::optional<TensorOrScalar>& high = {});
/// An infinity whose replacement is left out becomes the dtype's largest or lowest number.
Tensor nan_to_num(const Tensor& x, double nan = 0, std::optional<double> posinf = {},
                  std::optional<double> neginf = {});

Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
Tensor gelu(const Tensor& x, Gelu form = Gelu::exact);
/// `log(1 + exp(beta * x)) / beta`, and `x` itself where `beta * x` is past the threshold.
Tensor softplus(const Tensor& x, double beta = 1, double threshold = 20);

/// Whether `|a - b| <= atol + rtol * |b|`, or the two are the same infinity.
Tensor isclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8,
               bool equal_nan = false);

namespace detail {
template <class T>
concept TensorOrNumber = std::convertible_to<const T&, TensorOrScalar>;

/// Keeps the operators below away from expressions that hold no tensor.
template <class A, class B>
concept TensorOperands = TensorOrNumber<A> && TensorOrNumber<B> &&
                         (std::derived_from<A, Tensor> || std::derived_from<B, Tensor>);
}  // namespace detail

inline Tensor operator-(const Tensor& x) { return neg(x); }
inline Tensor operator~(const Tensor& x) { return bitwise_not(x); }

#define HEDDLE_TENSOR_OPERATOR(symbol, function)           \
  template <class A, class B>                              \
    requires detail::TensorOperands<A, B>                  \
  Tensor operator symbol(const A& a, const B& b) {         \
    return function(TensorOrScalar(a), TensorOrScalar(b)); \
  }
HEDDLE_TENSOR_OPERATOR(+, add)
HEDDLE_TENSOR_OPERATOR(-, sub)
HEDDLE_TENSOR_OPERATOR(*, mul)
HEDDLE_TENSOR_OPERATOR(/, div)
HEDDLE_TENSOR_OPERATOR(%, remainder)
HEDDLE_TENSOR_OPERATOR(&, bitwise_and)
HEDDLE_TENSOR_OPERATOR(|, bitwise_or)
HEDDLE_TENSOR_OPERATOR(^, bitwise_xor)
HEDDLE_TENSOR_OPERATOR(<<, bitwise_left_shift)
HEDDLE_TENSOR_OPERATOR(>>, bitwise_right_shift)
HEDDLE_TENSOR_OPERATOR(==, eq)
HEDDLE_TENSOR_OPERATOR(!=, ne)
HEDDLE_TENSOR_OPERATOR(<, lt)
HEDDLE_TENSOR_OPERATOR(<=, le)
HEDDLE_TENSOR_OPERATOR(>, gt)
HEDDLE_TENSOR_OPERATOR(>=, ge)
#undef HEDDLE_TENSOR_OPERATOR

}  // namespace heddle
