// The record of a pointwise call.
#include "tensor/checks.h"
#include "tensor/fuser/launch.h"
#include "tensor/pointwise.h"
#include "tensor/promotion.h"
#include "tensor/queue.h"

namespace heddle::tensors {
namespace {

using Source = PointwiseOperand::Source;

/// For a host number or a tensor without axes. `x * 0.1` keeps all of the factor that f32 can, but
/// `x == 0.1` holds for the nearest `x`.
PointwiseOperand describe_number(const Pointwise& op, Source source, DType common) {
  const DType computed = computed_dtype(common);
  return {source, op.typing == Typing::predicate ? common : computed, computed};
}

PointwiseOperand describe_scalar(const Pointwise& op, const Scalar& scalar, DType common) {
  if (op.typing == Typing::generating) return {Source::scalar, scalar.dtype(), scalar.dtype()};
  if (op.typing == Typing::converting) return {Source::scalar, common, common};
  if (op.typing == Typing::selection) require_fit(op.name, scalar, common);
  return describe_number(op, Source::scalar, common);
}

/// Whether writing `out` element by element could change what is read from `in`.
bool is_disturbed(const Region& in, const Region& out) {
  if (in.storage == out.storage) return in.may_overlap(out) && !in.coincides_with(out);
  if (!in.storage->exposed && !out.storage->exposed) return false;
  if (!in.storage->has_memory() || !out.storage->has_memory()) return false;
  const auto memory = [](const Region& r) {
    return memory_of(r.storage->queue.stream(), r).buffer();
  };
  return memory(in).overlaps(memory(out));
}

}  // namespace

void queue_pointwise(const Tensor& out, const Pointwise& op, OperandSpan operands, DType common) {
  const Region& write = region_of(out);
  PointwiseCall call{.op = &op, .result = op.result_dtype(common)};
  std::vector<Region> reads;
  call.operands.reserve(operands.size());
  reads.reserve(operands.size());
  // Held until the record is queued, since a flush before then drops what no one holds.
  std::vector<Tensor> copies;
  if (op.typing == Typing::generating)
    call.operands.push_back({Source::position, DType::i64, DType::i64});
  for (const TensorOrScalar& operand : operands) {
    if (const auto& scalar = Access::scalar_of(operand)) {
      call.operands.push_back(describe_scalar(op, *scalar, common));
      call.scalars.push_back(*scalar);
      continue;
    }
    const Tensor& tensor = Access::tensor_of(operand);
    require_same_device(op.name, out, tensor);
    Region read = broadcast_to(op.name, region_of(tensor), write.shape);
    if (is_disturbed(read, write)) {
      const Tensor& copy = copies.emplace_back(make_result(
          queue_of(tensor), tensor.dtype(), tensor.shape(), dense_strides_like(region_of(tensor))));
      read = broadcast_to(op.name, region_of(apply_into(copy, kCopy, {tensor})), write.shape);
    }
    reads.push_back(std::move(read));
    const bool as_it_is =
        op.keeps_dtypes() || (op.typing == Typing::selection && call.operands.empty());
    if (as_it_is) {
      call.operands.push_back({Source::read, tensor.dtype(), tensor.dtype()});
    } else if (tensor.dim() == 0 && tensor.dtype() != common) {
      call.operands.push_back(describe_number(op, Source::read, common));
    } else {
      call.operands.push_back({Source::read, common, computed_dtype(common)});
    }
  }
  if (write.count() > 0)
    queue_of(out).submit({op.name, std::move(call), std::vector(1, write), std::move(reads)});
}

}  // namespace heddle::tensors
