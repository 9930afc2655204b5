#include "tensor/autograd/gradient.h"

#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/finite.h"
#include "tensor/modes.h"
#include "tensor/queue.h"

namespace heddle::tensors {
namespace {

Tensor sum_to(const char* operation, const Tensor& grad, const Shape& shape) {
  const int gained = grad.dim() - static_cast<int>(shape.size());
  bool fits = gained >= 0;
  Dims stretched;
  for (int axis = 0; fits && axis < grad.dim(); ++axis) {
    const std::int64_t size = axis < gained ? 1 : shape[axis - gained];
    if (size != grad.size(axis)) stretched.push_back(axis);
    fits = size == grad.size(axis) || size == 1;
  }
  if (!fits) {
    fail<Error>("backward: {} gave a gradient of shape {} for an input of shape {}", operation,
                to_string(grad.shape()), to_string(shape));
  }
  return (stretched.empty() ? grad : sum(grad, stretched, /*keepdim=*/true)).view(shape);
}

bool is_private(const Tensor& tensor) {
  const Region& region = region_of(tensor);
  const Storage& storage = *region.storage;
  return storage.holders == 1 && !storage.exposed && region.fills_storage();
}

}  // namespace

Tensor conform(const char* operation, Tensor grad, const Form& form) {
  if (!is_complex(form.dtype)) grad = real(grad);
  if (grad.shape() != form.shape) grad = sum_to(operation, grad, form.shape);
  return &queue_of(grad) == form.queue ? grad.to(form.dtype)
                                       : grad.to(form.queue->device(), form.dtype);
}

void accumulate(GradSlot& slot, Tensor grad) {
  const std::scoped_lock lock(slot.mutex);
  if (slot.grad.defined()) {
    FiniteCheck check("the sum in a tensor's grad", /*backward=*/true);
    for (const Tensor& term : {slot.grad, grad}) check.note_input(term);
    const ModeScope scope;
    modes().in_operator = true;
    slot.grad = is_grad_enabled() ? slot.grad + grad : slot.grad.add_(grad);
    check.require(slot.grad);
    return;
  }
  if (!is_grad_enabled()) grad = grad.detach();
  Region wanted = region_of(grad);
  wanted.strides = slot.strides;
  if (!is_grad_enabled() && is_private(grad) && wanted.coincides_with(region_of(grad))) {
    slot.grad = Access::tensor(std::move(wanted));
  } else {
    slot.grad = make_result(queue_of(grad), grad.dtype(), grad.shape(), slot.strides).copy_(grad);
  }
}

}  // namespace heddle::tensors
