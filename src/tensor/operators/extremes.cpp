// The largest and the smallest along axes, and what follows from those of bools.
#include "tensor/operators/extremes.h"

#include <limits>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/operators/declare.h"
#include "tensor/operators/reduce.h"
#include "tensor/reduction.h"

namespace heddle {

using namespace tensors;

namespace {

kernel::Value lowest(DType dtype) {
  if (is_floating(dtype)) return kernel::constant(dtype, -std::numeric_limits<float>::infinity());
  return kernel::constant(dtype, std::numeric_limits<std::int64_t>::min());
}

kernel::Value highest(DType dtype) { return is_floating(dtype) ? -lowest(dtype) : ~lowest(dtype); }

constexpr Reduction kAmax{"amax", lowest, larger};
constexpr Reduction kAmin{"amin", highest, smaller};
constexpr Reduction kArgmax{"argmax", lowest, larger, /*gives_position=*/true};
constexpr Reduction kArgmin{"argmin", highest, smaller, /*gives_position=*/true};

ReducedAxes axes_with_elements(const char* operation, const Tensor& x, const Dims& dims,
                               bool keepdim) {
  ReducedAxes axes(operation, x, dims, keepdim);
  if (axes.count() == 0) {
    fail<IndexError>("{}: a reduced axis of the shape {} is empty, so it has no extreme", operation,
                     to_string(x.shape()));
  }
  return axes;
}

Tensor extreme(const Reduction& op, const Tensor& x, const Dims& dims, bool keepdim) {
  const ReducedAxes axes = axes_with_elements(op.name, x, dims, keepdim);
  Primitive call(op.name, {x});
  call.save(x);  // The very bits, as they are compared.
  call.save_result();
  return call.result(reduce(op, x, axes, x.dtype()), [axes](const Backward& back) -> Gradients {
    const Tensor values = back.saved(0);
    const Tensor has_won = (values == axes.aligned(back.result())) | isnan(values);
    const Tensor winners = sum(has_won, axes.dims(), /*keepdim=*/true);
    const Tensor grad = axes.aligned(back.grad());
    return {where(has_won, grad.to(accumulator_for(grad.dtype())) / winners, 0)};
  });
}

Tensor position(const Reduction& op, const Tensor& x, std::optional<int> dim, bool keepdim) {
  return reduce(op, x, axes_with_elements(op.name, x, dim ? Dims{*dim} : Dims{}, keepdim),
                DType::i64);
}

ValuesAndIndices first_extreme(const char* name, const Reduction& of_values,
                               const Reduction& of_positions, const Tensor& x, int dim,
                               bool keepdim) {
  const ReducedAxes axes = axes_with_elements(name, x, {dim}, keepdim);
  Primitive call(name, {x});
  const Tensor indices = reduce(of_positions, x, axes, DType::i64);
  const Tensor values = reduce(of_values, x, axes, x.dtype());
  call.save(indices);
  const auto derivative = [axes](const Backward& back) -> Gradients {
    const Tensor grad = axes.aligned(back.grad());
    Shape along(grad.dim(), 1);
    for (const int axis : axes.dims()) along[axis] = axes.count();
    const Tensor places = arange(axes.count(), {.device = grad.device()}).view(along);
    return {where(places == axes.aligned(back.saved(0)), grad, 0)};
  };
  return {call.result(values, derivative), indices};
}

DType truth_dtype(const Tensor& x) { return x.dtype() == DType::u8 ? DType::u8 : DType::boolean; }

Tensor truth(const char* name, const Reduction& op, bool of_nothing, const Tensor& x,
             const Dims& dims, bool keepdim) {
  const ReducedAxes axes(name, x, dims, keepdim);
  if (axes.count() == 0) return full(axes.result_shape(), of_nothing, {truth_dtype(x), x.device()});
  return reduce(op, x.to(DType::boolean), axes, truth_dtype(x));
}

}  // namespace

Tensor amax(const Tensor& x, const Dims& dims, bool keepdim) {
  return extreme(kAmax, x, dims, keepdim);
}
Tensor amin(const Tensor& x, const Dims& dims, bool keepdim) {
  return extreme(kAmin, x, dims, keepdim);
}

Tensor argmax(const Tensor& x, std::optional<int> dim, bool keepdim) {
  return position(kArgmax, x, dim, keepdim);
}
Tensor argmin(const Tensor& x, std::optional<int> dim, bool keepdim) {
  return position(kArgmin, x, dim, keepdim);
}

ValuesAndIndices max(const Tensor& x, int dim, bool keepdim) {
  return first_extreme("max", kAmax, kArgmax, x, dim, keepdim);
}
ValuesAndIndices min(const Tensor& x, int dim, bool keepdim) {
  return first_extreme("min", kAmin, kArgmin, x, dim, keepdim);
}

Tensor any(const Tensor& x, const Dims& dims, bool keepdim) {
  return truth("any", kAmax, false, x, dims, keepdim);
}
Tensor all(const Tensor& x, const Dims& dims, bool keepdim) {
  return truth("all", kAmin, true, x, dims, keepdim);
}

bool equal(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && all(a == b).item<bool>();
}

bool allclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  return all(isclose(a, b, rtol, atol, equal_nan)).item<bool>();
}

}  // namespace heddle
