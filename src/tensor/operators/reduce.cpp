#include "tensor/operators/reduce.h"

#include "base/fail.h"
#include "tensor/checks.h"
#include "tensor/promotion.h"
#include "tensor/queue.h"
#include "tensor/reduction.h"

namespace heddle::tensors {

ReducedAxes::ReducedAxes(const char* operation, const Tensor& x, const Dims& dims, bool keepdim)
    : shape_(x.shape()), reduced_(std::max(x.dim(), 1), dims.empty()), keepdim_(keepdim) {
  require_arithmetic(operation, x.dtype());
  for (const int dim : dims) {
    const int axis = checked_axis(operation, dim, x.dim());
    HEDDLE_REQUIRE(!reduced_[axis], "{}: axis {} is given twice", operation, axis);
    reduced_[axis] = true;
  }
  reduced_.resize(x.dim());
}

Dims ReducedAxes::dims() const {
  Dims dims;
  for (int axis = 0; axis < std::ssize(reduced_); ++axis) {
    if (reduced_[axis]) dims.push_back(axis);
  }
  return dims;
}

std::int64_t ReducedAxes::count() const {
  Shape sizes;
  for (const int axis : dims()) sizes.push_back(shape_[axis]);
  return element_count(sizes);
}

Shape ReducedAxes::kept_shape() const {
  Shape shape = shape_;
  for (const int axis : dims()) shape[axis] = 1;
  return shape;
}

Shape ReducedAxes::dropped_shape() const {
  Shape shape;
  for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
    if (!reduced_[axis]) shape.push_back(shape_[axis]);
  }
  return shape;
}

Dims ReducedAxes::row_order() const {
  Dims order;
  for (const bool reduced : {false, true}) {
    for (int axis = 0; axis < std::ssize(reduced_); ++axis) {
      if (reduced_[axis] == reduced) order.push_back(axis);
    }
  }
  return order;
}

Tensor ReducedAxes::as_rows(const Tensor& x) const {
  return x.permute(row_order()).reshape({element_count(dropped_shape()), count()});
}

Tensor ReducedAxes::from_rows(const Tensor& rows) const {
  const Dims order = row_order();
  Shape shape;
  for (const int axis : order) shape.push_back(shape_[axis]);
  return rows.reshape(shape).permute(inverse_permutation(order));
}

Tensor reduce(const Reduction& op, const Tensor& x, const ReducedAxes& axes, DType result) {
  HEDDLE_REQUIRE(!is_complex(x.dtype()), "{}: complex numbers have no order; use real, imag or abs",
                 op.name);
  const ReductionCall call{&op, axes.mask(), accumulator_for(x.dtype())};
  Tensor out = make_result(queue_of(x), result, axes.result_shape());
  if (out.numel() > 0) queue_of(x).submit({op.name, call, {region_of(out)}, {region_of(x)}});
  return out;
}

DType accumulator_for(DType dtype) {
  return is_continuous(dtype) ? computed_dtype(dtype) : DType::i64;
}

void require_floating(const char* operation, const Tensor& x, bool or_complex) {
  HEDDLE_REQUIRE(is_floating(x.dtype()) || (or_complex && is_complex(x.dtype())),
                 "{}: the tensor holds {}; convert it to a floating dtype with `to`", operation,
                 x.dtype());
  require_arithmetic(operation, x.dtype());
}

}  // namespace heddle::tensors
