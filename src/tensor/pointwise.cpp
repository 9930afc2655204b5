#include "tensor/pointwise.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "tensor/checks.h"
#include "tensor/fuser/launch.h"
#include "tensor/promotion.h"
#include "tensor/queue.h"

namespace heddle::tensors {
namespace {

using Source = PointwiseOperand::Source;

bool keeps_dtypes(const Pointwise& op) { return op.typing >= Typing::converting; }

/// The dtype that the operands are brought to.
DType operand_dtype(const Pointwise& op, std::span<const TensorOrScalar> operands) {
  if (op.typing == Typing::selection) {
    const DType condition = Access::tensor_of(operands[0]).dtype();
    HEDDLE_REQUIRE(condition == DType::boolean,
                   "{}: the condition holds {}, and must hold bool; compare it with 0", op.name,
                   condition);
    operands = operands.subspan(1);
  }
  const DType common = common_dtype(op.name, operands);
  HEDDLE_REQUIRE(op.typing != Typing::numeric || common != DType::boolean,
                 "{}: it does not take bools; convert them with `to` first", op.name);
  return op.typing == Typing::floating && !is_floating(common) ? DType::f32 : common;
}

DType result_dtype(const Pointwise& op, DType operands) {
  return op.typing == Typing::predicate ? DType::boolean : operands;
}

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

void submit(const Tensor& out, const Pointwise& op, Operands operands, DType common) {
  const Region& write = region_of(out);
  PointwiseCall call{.op = &op, .result = result_dtype(op, common)};
  std::vector<Region> reads;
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
    if (is_disturbed(read, write))
      read = broadcast_to(op.name, region_of(copies.emplace_back(tensor.clone())), write.shape);
    reads.push_back(std::move(read));
    const bool as_it_is =
        keeps_dtypes(op) || (op.typing == Typing::selection && call.operands.empty());
    if (as_it_is) {
      call.operands.push_back({Source::read, tensor.dtype(), tensor.dtype()});
    } else if (tensor.dim() == 0 && tensor.dtype() != common) {
      call.operands.push_back(describe_number(op, Source::read, common));
    } else {
      call.operands.push_back({Source::read, common, computed_dtype(common)});
    }
  }
  if (write.count() > 0)
    queue_of(out).submit({op.name, std::move(call), {write}, std::move(reads)});
}

}  // namespace

Strides dense_strides_like(const Region& region) {
  if (region.is_contiguous() || region.repeats_elements()) return contiguous_strides(region.shape);
  std::vector<int> order(region.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](int axis) { return region.strides[axis]; });
  Strides strides(order.size());
  std::int64_t step = 1;
  for (const int axis : order) {
    strides[axis] = step;
    step *= region.shape[axis];
  }
  return strides;
}

Tensor apply(const Pointwise& op, Operands operands) {
  std::vector<const Region*> regions;
  Shape shape;
  for (const TensorOrScalar& operand : operands) {
    if (Access::scalar_of(operand)) continue;
    regions.push_back(&region_of(Access::tensor_of(operand)));
    shape = broadcast_shapes(op.name, shape, regions.back()->shape);
  }
  HEDDLE_REQUIRE(!regions.empty(), "{}: at least one operand must be a tensor", op.name);
  const auto model = std::ranges::find_if(
      regions, [&](const Region* r) { return r->shape == shape && !r->repeats_elements(); });
  std::optional<Strides> strides;
  if (model != regions.end()) strides = dense_strides_like(**model);
  const DType common = operand_dtype(op, operands);
  Tensor out = make_result(regions[0]->storage->queue, result_dtype(op, common), shape, strides);
  submit(out, op, operands, common);
  return out;
}

const Tensor& apply_into(const Tensor& out, const Pointwise& op, Operands operands) {
  const DType common = keeps_dtypes(op) ? out.dtype() : operand_dtype(op, operands);
  HEDDLE_REQUIRE(keeps_kind(result_dtype(op, common), out.dtype()),
                 "{}: a result of {} cannot be written to a tensor of {}; use the form that makes "
                 "a new tensor",
                 op.name, result_dtype(op, common), out.dtype());
  submit(out, op, operands, common);
  return out;
}

const Tensor& apply_in_place(const Tensor& out, const Pointwise& op, Operands operands) {
  require_writable(op.name, out);
  apply_into(out, op, operands);
  ++region_of(out).storage->version;
  return out;
}

}  // namespace heddle::tensors
