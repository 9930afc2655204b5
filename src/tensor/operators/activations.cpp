#include <numbers>

#include "tensor/operators/declare.h"

namespace heddle {
namespace tensors {
namespace {

/// A GPU's exact division branches, which leaves a product's epilogue waiting on each element.
kernel::Value logistic(X x) { return kernel::fast::reciprocal(1 + exp(-x)); }

}  // namespace

constexpr Pointwise relu_op = Pointwise{
    "relu", Typing::numeric, [](X x) { return select(x < 0, 0, x); },
    [](Grad grad, Output y) {
      return where(y <= 0, 0, grad);
    }}.plain();
constexpr Pointwise sigmoid_op{"sigmoid", Typing::floating, [](X x) { return logistic(x); },
                               [](Grad grad, Output y) { return grad * y * (1 - y); }};
constexpr Pointwise silu_op{"silu", Typing::floating, [](X x) { return x * logistic(x); },
                            [](Grad grad, First x) {
                              const Tensor gate = sigmoid(x);
                              return grad * gate * (1 + x * (1 - gate));
                            }};

namespace {

constexpr double kInverseRootTwo = 1 / std::numbers::sqrt2;
constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

constexpr Pointwise leaky_relu_op{
    "leaky_relu", Typing::floating, [](X x, X slope) { return select(x > 0, x, x * slope); },
    [](Grad grad, First x, GivenSecond slope) { return where(x > 0, grad, grad * slope); }};

constexpr Pointwise gelu_op{"gelu", Typing::floating,
                            [](X x) { return 0.5 * x * (1 + erf(x * kInverseRootTwo)); },
                            [](Grad grad, First x) {
                              const Tensor density = exp(-0.5 * x * x) * (kRootTwoOverPi / 2);
                              return grad * (0.5 * (1 + erf(x * kInverseRootTwo)) + x * density);
                            }};

// (1 + tanh(u)) / 2 is sigmoid(2 u), which is cheaper and keeps the precision of the negative tail.
constexpr Pointwise gelu_tanh_op{
    "gelu_tanh", Typing::floating,
    [](X x) { return x * logistic(2 * kRootTwoOverPi * x * (1 + kGeluCubic * x * x)); },
    [](Grad grad, First x) {
      const Tensor curve = x * x * kGeluCubic;
      const Tensor line = x * (2 * kRootTwoOverPi);
      const Tensor gate = sigmoid(line * (1 + curve));
      return grad * gate * (1 + (1 - gate) * line * (1 + 3 * curve));
    }};

constexpr Pointwise softplus_op{"softplus", Typing::floating,
                                [](X x, X beta, X threshold) {
                                  return select(x * beta > threshold, x,
                                                log1p(exp(x * beta)) / beta);
                                },
                                [](Grad grad, First x, GivenSecond beta, GivenThird threshold) {
                                  const Tensor scaled = x * beta;
                                  return where(scaled > threshold, grad, grad * sigmoid(scaled));
                                }};

const Pointwise& gelu_form(Gelu form) { return form == Gelu::tanh ? gelu_tanh_op : gelu_op; }

}  // namespace
}  // namespace tensors

using namespace tensors;

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return apply(leaky_relu_op, {x, negative_slope});
}
const Tensor& Tensor::leaky_relu_(double negative_slope) const {
  return apply_in_place(*this, leaky_relu_op, {*this, negative_slope});
}

Tensor gelu(const Tensor& x, Gelu form) { return apply(gelu_form(form), {x}); }
const Tensor& Tensor::gelu_(Gelu form) const {
  return apply_in_place(*this, gelu_form(form), {*this});
}

Tensor softplus(const Tensor& x, double beta, double threshold) {
  return apply(softplus_op, {x, beta, threshold});
}
const Tensor& Tensor::softplus_(double beta, double threshold) const {
  return apply_in_place(*this, softplus_op, {*this, beta, threshold});
}

}  // namespace heddle
