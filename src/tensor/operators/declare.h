// What the declarations of pointwise operators are written with.
#pragma once

#include <heddle/tensor.h>

#include "tensor/pointwise.h"

namespace heddle::tensors {

// The parameters of an expression,
using X = const kernel::Value&;
// and those of a derivative: the gradient, then any of the operands and the output.
using Grad = const Tensor&;
using First = const SavedInput<0>&;
using Second = const SavedInput<1>&;
using Third = const SavedInput<2>&;
using Output = const SavedOutput&;
// These leave a host number as it is.
using GivenFirst = const SavedOperand<0>&;
using GivenSecond = const SavedOperand<1>&;
using GivenThird = const SavedOperand<2>&;
using GivenFourth = const SavedOperand<3>&;

inline constexpr Partial kOne = [](Grad grad) { return grad; };
inline constexpr Partial kMinusOne = [](Grad grad) { return -grad; };
inline constexpr Partial kZero = [](Grad grad) { return zeros_like(grad); };

inline bool is_float(X x) { return is_floating(x.dtype()); }

#define HEDDLE_UNARY(name) extern const Pointwise name##_op;
#define HEDDLE_BINARY(name) extern const Pointwise name##_op;
#include <heddle/tensor/pointwise.def>

}  // namespace heddle::tensors
