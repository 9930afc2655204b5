#include "tensor/pointwise.h"

#include <algorithm>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/complex_pointwise.h"
#include "tensor/promotion.h"

namespace heddle::tensors {
namespace {

/// The dtype that the operands are brought to.
DType operand_dtype(const Pointwise& op, OperandSpan operands) {
  if (op.keeps_dtypes()) return Access::tensor_of(operands[0]).dtype();
  const bool selects = op.typing == Typing::selection;
  if (selects) {
    const DType condition = Access::tensor_of(operands[0]).dtype();
    HEDDLE_REQUIRE(condition == DType::boolean,
                   "{}: the condition holds {}, and must hold bool; compare it with 0", op.name,
                   condition);
  }
  const DType common = common_dtype(op.name, operands.subspan(selects ? 1 : 0),
                                    selects || op.typing == Typing::predicate);
  HEDDLE_REQUIRE(op.typing != Typing::numeric || common != DType::boolean,
                 "{}: it does not take bools; convert them with `to` first", op.name);
  HEDDLE_REQUIRE(op.typing != Typing::integral || !is_continuous(common),
                 "{}: it takes integers and bools, not {}", op.name, common);
  return op.typing == Typing::floating && !is_continuous(common) ? DType::f32 : common;
}

DType dtype_of_result(const Pointwise& op, DType common) {
  return is_complex(common) ? complex_result_dtype(op, common) : op.result_dtype(common);
}

void submit(const Tensor& out, const Pointwise& op, OperandSpan operands, DType common) {
  const Pointwise* refined = op.refine != nullptr ? op.refine(operands, common) : nullptr;
  const Pointwise& chosen = refined != nullptr ? *refined : op;
  if (is_complex(out.dtype()) || has_complex(operands))
    return queue_complex(out, chosen, operands, common);
  queue_pointwise(out, chosen, operands, common);
}

/// A result without memory.
Tensor make_output(const Pointwise& op, OperandSpan operands, DType dtype) {
  Queue* queue = nullptr;
  Shape shape;
  bool is_row_major = true;
  for (const TensorOrScalar& operand : operands) {
    if (Access::scalar_of(operand)) continue;
    const Region& region = region_of(Access::tensor_of(operand));
    if (queue == nullptr) queue = &region.storage->queue;
    if (shape != region.shape) shape = broadcast_shapes(op.name, shape, region.shape);
    is_row_major = is_row_major && region.is_contiguous();
  }
  HEDDLE_REQUIRE(queue != nullptr, "{}: at least one operand must be a tensor", op.name);
  if (is_row_major) return make_result(*queue, dtype, shape);
  std::vector<Region> regions;
  for (const TensorOrScalar& operand : operands) {
    if (!Access::scalar_of(operand))
      regions.push_back(broadcast_to(op.name, region_of(Access::tensor_of(operand)), shape));
  }
  return make_result(*queue, dtype, shape, dense_strides_like(regions));
}

Tensor apply_as_given(const Pointwise& op, OperandSpan operands) {
  Primitive call(op.name, operands);
  const DType common = operand_dtype(op, operands);
  Tensor out = make_output(op, operands, dtype_of_result(op, common));
  const bool is_recorded = call.is_recorded() && is_continuous(out.dtype());
  if (is_recorded) save_for_partials(call, op, operands);
  submit(out, op, operands, common);
  if (!is_recorded) return call.result(std::move(out));
  return call.result(std::move(out), PointwiseDerivative(op, operands));
}

DType checked_common_dtype(const Tensor& out, const Pointwise& op, OperandSpan operands) {
  const DType common = op.keeps_dtypes() ? out.dtype() : operand_dtype(op, operands);
  const DType result = op.keeps_dtypes() ? common : dtype_of_result(op, common);
  HEDDLE_REQUIRE(keeps_kind(result, out.dtype()),
                 "{}: a result of {} cannot be written to a tensor of {}; use the form that makes "
                 "a new tensor",
                 op.name, result, out.dtype());
  return common;
}

}  // namespace

Tensor apply(const Pointwise& op, Operands operands) {
  if (!modes().autocast) return apply_as_given(op, operands);
  std::vector<Tensor> tensors;
  for (const TensorOrScalar& operand : operands) tensors.push_back(Access::tensor_of(operand));
  const bool is_reciprocal = !tensors[0].defined() && op.name == std::string_view("div");
  tensors = autocast(is_reciprocal ? "rdiv" : op.name, std::move(tensors));
  std::vector<TensorOrScalar> converted(operands);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].defined()) converted[i] = tensors[i];
  }
  return apply_as_given(op, converted);
}

const Tensor& apply_into(const Tensor& out, const Pointwise& op, Operands operands) {
  submit(out, op, operands, checked_common_dtype(out, op, operands));
  return out;
}

const Tensor& apply_in_place(const Tensor& out, const Pointwise& op, Operands operands) {
  Primitive call(op.name, operands);
  const DType common = checked_common_dtype(out, op, operands);
  call.will_write(out);
  if (!call.is_recorded()) {
    submit(out, op, operands, common);
    return call.wrote(out, not_differentiable);
  }
  save_for_partials(call, op, operands, out);
  submit(out, op, operands, common);
  // A comparison's result is flat.
  if (op.typing == Typing::predicate)
    return call.wrote(out, [](const Backward& back) { return back.zeros_for_inputs(); });
  return call.wrote(out, PointwiseDerivative(op, operands));
}

}  // namespace heddle::tensors
