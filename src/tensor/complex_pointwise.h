// Pointwise operators on complex numbers. Kernels know none, so a call is two records, one for each
// part of the result, on the operands' parts. They fuse, and the compiler merges what they share.
#pragma once

#include "tensor/pointwise.h"

namespace heddle::tensors {

/// An operator's two parts. Each takes the real and then the imaginary part of every operand.
struct ComplexForm {
  Pointwise real;
  std::optional<Pointwise> imaginary;  ///< None where the result is real or bool.
};

/// Null for an operator that takes no complex numbers.
const ComplexForm* find_complex_form(std::string_view name);

bool has_complex(OperandSpan operands);
/// Throws `ValueError` where the operator has no complex form.
DType complex_result_dtype(const Pointwise& op, DType common);
/// As `queue_pointwise`, where `out` or an operand is complex.
void queue_complex(const Tensor& out, const Pointwise& op, OperandSpan operands, DType common);

}  // namespace heddle::tensors
