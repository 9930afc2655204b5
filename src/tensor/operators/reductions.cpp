#include <heddle/tensor/reductions.h>

#include <limits>

#include <heddle/tensor/pointwise.h>

#include "base/fail.h"
#include "tensor/checks.h"
#include "tensor/operators/extremes.h"
#include "tensor/promotion.h"
#include "tensor/queue.h"
#include "tensor/reduction.h"

namespace heddle {

using namespace tensors;

namespace {

using X = const kernel::Value&;

kernel::Value zero(DType dtype) { return kernel::constant(dtype, 0); }

kernel::Value lowest(DType dtype) {
  if (is_floating(dtype)) return kernel::constant(dtype, -std::numeric_limits<float>::infinity());
  return kernel::constant(dtype, std::numeric_limits<std::int64_t>::min());
}

constexpr Reduction kSum{"sum", zero, [](X a, X b) { return a + b; }};
constexpr Reduction kAmax{"amax", lowest, larger};
constexpr Reduction kArgmax{"argmax", lowest, larger, /*gives_position=*/true};

std::vector<bool> reduced_axes(const char* operation, const Tensor& x, const Dims& dims) {
  std::vector<bool> reduced(std::max(x.dim(), 1), dims.empty());
  for (const int dim : dims) {
    const int axis = checked_axis(operation, dim, x.dim());
    HEDDLE_REQUIRE(!reduced[axis], "{}: axis {} is given twice", operation, axis);
    reduced[axis] = true;
  }
  reduced.resize(x.dim());
  return reduced;
}

/// The elements that go into each result.
std::int64_t reduced_count(const char* operation, const Tensor& x, const Dims& dims) {
  const std::vector<bool> reduced = reduced_axes(operation, x, dims);
  Shape sizes;
  for (int axis = 0; axis < x.dim(); ++axis) {
    if (reduced[axis]) sizes.push_back(x.size(axis));
  }
  return element_count(sizes);
}

void require_elements(const char* operation, const Tensor& x, const Dims& dims) {
  if (reduced_count(operation, x, dims) == 0) {
    fail<IndexError>("{}: a reduced axis of the shape {} is empty, so nothing is the largest",
                     operation, to_string(x.shape()));
  }
}

void require_floating(const char* operation, const Tensor& x) {
  HEDDLE_REQUIRE(is_floating(x.dtype()),
                 "{}: the tensor holds {}; convert it to a floating dtype with `to`", operation,
                 x.dtype());
  require_arithmetic(operation, x.dtype());
}

DType accumulator_for(DType dtype) {
  return is_floating(dtype) ? computed_dtype(dtype) : DType::i64;
}

Tensor reduce(const Reduction& op, const Tensor& x, const Dims& dims, bool keepdim, DType dtype) {
  require_arithmetic(op.name, x.dtype());
  const ReductionCall call{&op, reduced_axes(op.name, x, dims), accumulator_for(x.dtype())};
  Shape shape;
  for (int axis = 0; axis < x.dim(); ++axis) {
    if (!call.reduced[axis] || keepdim) shape.push_back(call.reduced[axis] ? 1 : x.size(axis));
  }
  Tensor out = make_result(queue_of(x), dtype, shape);
  if (out.numel() > 0) queue_of(x).submit({op.name, call, {region_of(out)}, {region_of(x)}});
  return out;
}

}  // namespace

Tensor sum(const Tensor& x, const Dims& dims, bool keepdim) {
  return reduce(kSum, x, dims, keepdim, is_floating(x.dtype()) ? x.dtype() : DType::i64);
}

Tensor mean(const Tensor& x, const Dims& dims, bool keepdim) {
  require_floating("mean", x);
  const std::int64_t count = reduced_count("mean", x, dims);
  return (reduce(kSum, x, dims, keepdim, accumulator_for(x.dtype())) / count).to(x.dtype());
}

Tensor amax(const Tensor& x, const Dims& dims, bool keepdim) {
  require_elements("amax", x, dims);
  return reduce(kAmax, x, dims, keepdim, x.dtype());
}

Tensor argmax(const Tensor& x, std::optional<int> dim, bool keepdim) {
  const Dims dims = dim ? Dims{*dim} : Dims{};
  require_elements("argmax", x, dims);
  return reduce(kArgmax, x, dims, keepdim, DType::i64);
}

Tensor softmax(const Tensor& x, int dim) {
  require_floating("softmax", x);
  const Dims dims{checked_axis("softmax", dim, x.dim())};
  if (x.numel() == 0) return x.clone();
  const Tensor largest = amax(x, dims, true);
  const Tensor weights = exp(x.to(accumulator_for(x.dtype())) - largest);
  const Tensor total = sum(weights, dims, true);
  return (weights / total).to(x.dtype());
}

}  // namespace heddle
