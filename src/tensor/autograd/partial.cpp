#include "tensor/autograd/partial.h"

#include <heddle/tensor/complex.h>
#include <heddle/tensor/factories.h>

#include "tensor/call.h"
#include "tensor/complex_pointwise.h"
#include "tensor/pointwise.h"
#include "tensor/promotion.h"

namespace heddle::tensors {
namespace {

/// `Call` is a `Primitive` or a `Backward`.
template <class Call>
unsigned wanted_uses(const Call& call, const Pointwise& op, std::size_t operands) {
  unsigned uses = 0;
  for (std::size_t i = 0; i < std::min(operands, op.partials.size()); ++i)
    uses |= call.wants(i) ? op.partials.at(i).uses : 0;
  return uses;
}

bool is_used(unsigned uses, std::size_t index) { return ((uses >> index) & 1U) != 0; }

class RestoredValues final : public SavedValues {
 public:
  RestoredValues(const Backward& back, std::span<const std::optional<Scalar>> numbers,
                 unsigned uses, const Tensor& grad, bool widen)
      : numbers_(numbers), grad_(grad) {
    const auto prepared = [&](const Tensor& tensor) {
      return widen ? tensor.to(promote(tensor.dtype(), grad.dtype())) : tensor;
    };
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      if (is_used(uses, i) && !numbers[i]) tensors_.at(i) = prepared(back.saved(i));
    }
    if (is_used(uses, kOutput)) tensors_[kOutput] = prepared(back.result());
  }

  TensorOrScalar operand(int index) const override {
    if (numbers_[index]) return *numbers_[index];
    return tensors_.at(index);
  }

  Tensor tensor(int index) const override {
    if (tensors_.at(index).defined()) return tensors_.at(index);
    // With the gradient's shape it fuses, and so takes no memory.
    return full(grad_.shape(), *numbers_[index], {computed_dtype(grad_.dtype()), grad_.device()});
  }

  /// A gradient that is flat in the saved values still has a derivative by them, which is zero.
  Tensor linked(const Tensor& grad) const {
    if (!modes().grad || grad.requires_grad()) return grad;
    Primitive call("flat", std::vector<TensorOrScalar>(tensors_.begin(), tensors_.end()));
    if (!call.is_recorded()) return grad;
    return call.result(grad.clone(), [](const Backward& back) { return back.zeros_for_inputs(); });
  }

 private:
  std::span<const std::optional<Scalar>> numbers_;
  const Tensor& grad_;
  std::array<Tensor, kOutput + 1> tensors_;
};

}  // namespace

void save_for_partials(Primitive& call, const Pointwise& op, OperandSpan operands,
                       const Tensor& written) {
  const unsigned uses = wanted_uses(call, op, operands.size());
  if (is_used(uses, SavedValues::kOutput)) call.save_result(Keeping::recomputed_if_cheap);
  for (std::size_t i = 0; uses != 0 && i < operands.size(); ++i) {
    const Tensor tensor = is_used(uses, i) ? Access::tensor_of(operands[i]) : Tensor();
    if (tensor.defined() && written.defined() && tensor.shares_storage_with(written)) {
      call.save_copy(tensor);
    } else {
      call.save(tensor, Keeping::recomputed_if_cheap);
    }
  }
}

PointwiseDerivative::PointwiseDerivative(const Pointwise& op, OperandSpan operands)
    : op_(op), is_complex_(has_complex(operands)) {
  numbers_.reserve(operands.size());
  for (const TensorOrScalar& operand : operands) numbers_.push_back(Access::scalar_of(operand));
}

Gradients PointwiseDerivative::operator()(const Backward& back) const {
  Tensor grad = back.grad();
  if (op_.has_wide_derivatives && is_floating(grad.dtype()))
    grad = grad.to(computed_dtype(grad.dtype()));
  // A complex gradient is grad * conj(f'), which is conj(conj(grad) * f').
  if (is_complex_) grad = conj(grad);
  const RestoredValues values(back, numbers_, wanted_uses(back, op_, numbers_.size()), grad,
                              op_.has_wide_derivatives);
  Gradients grads(numbers_.size());
  for (std::size_t i = 0; i < grads.size(); ++i) {
    if (!back.wants(i)) continue;
    if (i >= op_.partials.size() || op_.partials.at(i).compute == nullptr)
      return not_differentiable(back);
    grads[i] = values.linked(op_.partials.at(i).compute(grad, values));
    if (is_complex_) grads[i] = conj(grads[i]);
  }
  return grads;
}

}  // namespace heddle::tensors
