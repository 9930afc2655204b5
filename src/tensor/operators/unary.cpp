// Pointwise operators of one operand.
#include <heddle/tensor/pointwise.h>

#include "tensor/pointwise.h"

namespace heddle {
namespace {

using tensors::Pointwise;
using tensors::Typing;
using X = const kernel::Value&;

constexpr Pointwise kNeg{"neg", Typing::numeric, [](X x) { return -x; }};
constexpr Pointwise kAbs{"abs", Typing::numeric, [](X x) { return abs(x); }};
constexpr Pointwise kExp{"exp", Typing::floating, [](X x) { return exp(x); }};
constexpr Pointwise kLog{"log", Typing::floating, [](X x) { return log(x); }};
constexpr Pointwise kSqrt{"sqrt", Typing::floating, [](X x) { return sqrt(x); }};
constexpr Pointwise kRsqrt{"rsqrt", Typing::floating, [](X x) { return rsqrt(x); }};
constexpr Pointwise kSin{"sin", Typing::floating, [](X x) { return sin(x); }};
constexpr Pointwise kCos{"cos", Typing::floating, [](X x) { return cos(x); }};
constexpr Pointwise kTanh{"tanh", Typing::floating, [](X x) { return tanh(x); }};
constexpr Pointwise kSigmoid{"sigmoid", Typing::floating, [](X x) { return 1 / (1 + exp(-x)); }};
constexpr Pointwise kSilu{"silu", Typing::floating, [](X x) { return x / (1 + exp(-x)); }};
constexpr Pointwise kRelu{"relu", Typing::numeric, [](X x) { return select(x < 0, 0, x); }};

}  // namespace

Tensor neg(const Tensor& x) { return apply(kNeg, {x}); }
Tensor abs(const Tensor& x) { return apply(kAbs, {x}); }
Tensor exp(const Tensor& x) { return apply(kExp, {x}); }
Tensor log(const Tensor& x) { return apply(kLog, {x}); }
Tensor sqrt(const Tensor& x) { return apply(kSqrt, {x}); }
Tensor rsqrt(const Tensor& x) { return apply(kRsqrt, {x}); }
Tensor sin(const Tensor& x) { return apply(kSin, {x}); }
Tensor cos(const Tensor& x) { return apply(kCos, {x}); }
Tensor tanh(const Tensor& x) { return apply(kTanh, {x}); }
Tensor sigmoid(const Tensor& x) { return apply(kSigmoid, {x}); }
Tensor silu(const Tensor& x) { return apply(kSilu, {x}); }
Tensor relu(const Tensor& x) { return apply(kRelu, {x}); }

}  // namespace heddle
