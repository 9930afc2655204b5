// Operators on each element. Operands broadcast and promote as PyTorch's do; tensors share one
// device; f16 and bf16 are computed in f32 and rounded after each operator, fused or not.
#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle {

Tensor add(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor sub(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor mul(const TensorOrScalar& a, const TensorOrScalar& b);
/// True division: integers give f32.
Tensor div(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor pow(const TensorOrScalar& base, const TensorOrScalar& exponent);
/// A NaN on either side gives NaN.
Tensor maximum(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor minimum(const TensorOrScalar& a, const TensorOrScalar& b);

Tensor eq(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor ne(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor lt(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor le(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor gt(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor ge(const TensorOrScalar& a, const TensorOrScalar& b);

/// `a` where the bool `condition` holds, else `b`.
Tensor where(const Tensor& condition, const TensorOrScalar& a, const TensorOrScalar& b);

Tensor neg(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor relu(const Tensor& x);

namespace detail {
template <class T>
concept TensorOrNumber = std::is_same_v<T, Tensor> || std::is_same_v<T, Scalar> || Element<T>;

/// Keeps the operators below away from expressions that hold no tensor.
template <class A, class B>
concept TensorOperands = TensorOrNumber<A> && TensorOrNumber<B> &&
                         (std::is_same_v<A, Tensor> || std::is_same_v<B, Tensor>);
}  // namespace detail

inline Tensor operator-(const Tensor& x) { return neg(x); }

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
HEDDLE_TENSOR_OPERATOR(==, eq)
HEDDLE_TENSOR_OPERATOR(!=, ne)
HEDDLE_TENSOR_OPERATOR(<, lt)
HEDDLE_TENSOR_OPERATOR(<=, le)
HEDDLE_TENSOR_OPERATOR(>, gt)
HEDDLE_TENSOR_OPERATOR(>=, ge)
#undef HEDDLE_TENSOR_OPERATOR

}  // namespace heddle
