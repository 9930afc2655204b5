#include "tensor/complex_pointwise.h"

#include <algorithm>

#include "base/fail.h"
#include "tensor/promotion.h"

namespace heddle::tensors {
namespace {

const ComplexForm& required_form(const Pointwise& op) {
  const ComplexForm* form = find_complex_form(op.name);
  HEDDLE_REQUIRE(form != nullptr, "{}: it does not take complex numbers; use real, imag or abs",
                 op.name);
  return *form;
}

Tensor part_of(const Tensor& tensor, int which) {
  return Access::tensor(region_of(tensor).part(which));
}

std::vector<TensorOrScalar> parts_of(OperandSpan operands) {
  std::vector<TensorOrScalar> parts;
  for (const TensorOrScalar& operand : operands) {
    const Tensor& tensor = Access::tensor_of(operand);
    if (const auto& scalar = Access::scalar_of(operand)) {
      const auto number = scalar->to<std::complex<double>>();
      parts.insert(parts.end(), {number.real(), number.imag()});
    } else if (is_complex(tensor.dtype())) {
      parts.insert(parts.end(), {part_of(tensor, 0), part_of(tensor, 1)});
    } else {
      parts.insert(parts.end(), {tensor, 0.0});
    }
  }
  return parts;
}

/// Whether the first part's write could change what the second part reads.
bool may_alias(const Tensor& out, OperandSpan operands) {
  return std::ranges::any_of(operands, [&](const TensorOrScalar& operand) {
    const Tensor& tensor = Access::tensor_of(operand);
    return tensor.defined() &&
           (tensor.shares_storage_with(out) || region_of(out).storage->exposed ||
            region_of(tensor).storage->exposed);
  });
}

}  // namespace

bool has_complex(OperandSpan operands) {
  return std::ranges::any_of(operands, [](const TensorOrScalar& operand) {
    const auto& scalar = Access::scalar_of(operand);
    return is_complex(scalar ? scalar->dtype() : Access::tensor_of(operand).dtype());
  });
}

DType complex_result_dtype(const Pointwise& op, DType common) {
  return required_form(op).imaginary ? common : op.result_dtype(real_dtype(common));
}

void queue_complex(const Tensor& out, const Pointwise& op, OperandSpan operands, DType common) {
  if (!has_complex(operands) && op.typing != Typing::converting) {
    queue_pointwise(part_of(out, 0), op, operands, real_dtype(common));
    apply_into(part_of(out, 1), kCopy, {0});
    return;
  }
  const ComplexForm& form = required_form(op);
  const std::vector<TensorOrScalar> parts = parts_of(operands);
  if (!is_complex(out.dtype())) {
    // Only a conversion brings complex operands to a real dtype.
    if (!is_complex(common)) return queue_pointwise(out, kCopy, {parts.data(), 1}, common);
    return queue_pointwise(out, form.real, parts, real_dtype(common));
  }
  const DType dtype = real_dtype(common);
  const bool is_staged = may_alias(out, operands);
  const Tensor first = is_staged ? make_result(queue_of(out), dtype, out.shape()) : part_of(out, 0);
  queue_pointwise(first, form.real, parts, dtype);
  if (form.imaginary) {
    queue_pointwise(part_of(out, 1), *form.imaginary, parts, dtype);
  } else {
    apply_into(part_of(out, 1), kCopy, {0});
  }
  if (is_staged) apply_into(part_of(out, 0), kCopy, {first});
}

}  // namespace heddle::tensors
