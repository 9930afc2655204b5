// The operators that index one axis. A tensor without axes counts as a vector of one element.
#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/indexing/selection.h"
#include "tensor/operators/parts.h"

namespace heddle {

using namespace tensors;

namespace {

/// The elements of `x` at `index`, which broadcasts to `shape`, along `axis`.
Selection along(const char* name, const Shape& shape, int axis, const Tensor& index) {
  Selection selection = Selection::whole(name, shape);
  selection.axes[axis] = Selection::kIndexed;
  selection.indices = {index};
  return selection;
}

/// Whether the index has the tensor's axes, and is no larger along any but `except`.
bool fits_within(const Tensor& index, const Tensor& tensor, int except = -1) {
  bool fits = index.dim() == tensor.dim();
  for (int axis = 0; fits && axis < index.dim(); ++axis)
    fits = axis == except || index.size(axis) <= tensor.size(axis);
  return fits;
}

/// For `gather` and `scatter`. An empty index may have any shape.
Selection select_elements(const char* name, const Tensor& x, int dim, const Tensor& given) {
  const int axis = checked_axis(name, dim, x.dim());
  const Tensor index = given.numel() == 0 ? given.reshape(Shape(x.dim(), 0)) : with_an_axis(given);
  HEDDLE_REQUIRE(fits_within(index, x, axis),
                 "{}: the index has the shape {}, and must have the axes of {} and be no larger "
                 "outside axis {}",
                 name, to_string(given.shape()), to_string(x.shape()), axis);
  return along(name, index.shape(), axis, index);
}

Update scatter_update(const char* name, const Tensor& x, int dim, const Tensor& index,
                      const TensorOrScalar& source, Writing how) {
  Update update{select_elements(name, with_an_axis(x), dim, index), values_for(x, source), how};
  if (Access::scalar_of(source)) return update;
  const Tensor& used = update.selection.indices[0];
  Tensor& values = update.values;
  values = index.numel() == 0 ? values.flatten().narrow(0, 0, 0).view(used.shape())
                              : with_an_axis(values);
  HEDDLE_REQUIRE(fits_within(used, values),
                 "{}: the index has the shape {}, and must have the axes of the source's {} and be "
                 "no larger",
                 name, to_string(index.shape()), to_string(values.shape()));
  for (int axis = 0; axis < used.dim(); ++axis) {
    if (used.size(axis) < values.size(axis)) values = values.narrow(axis, 0, used.size(axis));
  }
  return update;
}

/// For `index_select` and its kin.
Selection select_slices(const char* name, const Tensor& x, int dim, const Tensor& index) {
  const int axis = checked_axis(name, dim, x.dim());
  if (index.dim() > 1) {
    fail<IndexError>("{}: the index has the shape {}, and must be a vector", name,
                     to_string(index.shape()));
  }
  Shape shape = with_an_axis(x).shape();
  shape[axis] = index.numel();
  Shape standing(shape.size(), 1);
  standing[axis] = index.numel();
  return along(name, shape, axis, index.view(standing));
}

Update slices_update(const char* name, const Tensor& x, int dim, const Tensor& index,
                     const Tensor& source, Writing how) {
  Update update{select_slices(name, x, dim, index), with_an_axis(source), how};
  HEDDLE_REQUIRE(update.values.shape() == update.selection.shape,
                 "{}: the source has the shape {}, and must have {}", name,
                 to_string(source.shape()), to_string(update.selection.shape));
  return update;
}

Update fill_update(const Tensor& x, int dim, const Tensor& index, const TensorOrScalar& value) {
  const Tensor number = values_for(x, value);
  HEDDLE_REQUIRE(number.dim() == 0, "index_fill: the value has the shape {}, and must have no axes",
                 to_string(number.shape()));
  Update update{select_slices("index_fill", x, dim, index), number.to(x.dtype())};
  update.selection.wraps = true;
  return update;
}

Tensor updated(const Tensor& x, Update update) {
  const Tensor out = put(with_an_axis(x), std::move(update));
  return x.dim() == 0 ? out.squeeze(0) : out;
}

const Tensor& update_in_place(const Tensor& x, Update update) {
  put_(with_an_axis(x), std::move(update));
  return x;
}

}  // namespace

Tensor gather(const Tensor& x, int dim, const Tensor& index) {
  const Tensor table = with_an_axis(x);
  const Tensor out = take(table, select_elements("gather", table, dim, index));
  return out.shape() == index.shape() ? out : out.view(index.shape());
}

Tensor take_along_dim(const Tensor& x, const Tensor& index, std::optional<int> dim) {
  const char* name = "take_along_dim";
  if (!dim) return take_along_dim(x.flatten(), index.flatten(), 0);
  HEDDLE_REQUIRE(x.dim() == index.dim(), "{}: the shapes {} and {} must have as many axes", name,
                 to_string(x.shape()), to_string(index.shape()));
  const int axis = existing_axis(name, x, *dim);
  Shape sizes = x.shape();
  sizes[axis] = 1;
  Selection selection = along(name, broadcast_shapes(name, sizes, index.shape()), axis, index);
  selection.wraps = true;
  sizes = selection.shape;
  sizes[axis] = x.size(axis);
  return take(x.expand(sizes), std::move(selection));
}

const Tensor& scatter_(const Tensor& x, int dim, const Tensor& index,
                       const TensorOrScalar& source) {
  return update_in_place(x, scatter_update("scatter", x, dim, index, source, Writing::replace));
}

Tensor scatter(const Tensor& x, int dim, const Tensor& index, const TensorOrScalar& source) {
  return updated(x, scatter_update("scatter", x, dim, index, source, Writing::replace));
}

const Tensor& scatter_add_(const Tensor& x, int dim, const Tensor& index, const Tensor& source) {
  return update_in_place(x, scatter_update("scatter_add", x, dim, index, source, Writing::add));
}

Tensor scatter_add(const Tensor& x, int dim, const Tensor& index, const Tensor& source) {
  const char* name = "scatter_add";
  const std::vector<Tensor> cast = autocast(name, {x, source});
  return updated(cast[0], scatter_update(name, cast[0], dim, index, cast[1], Writing::add));
}

Tensor index_select(const Tensor& x, int dim, const Tensor& index) {
  Tensor out = take(with_an_axis(x), select_slices("index_select", x, dim, index));
  if (x.dim() > 0) return out;
  HEDDLE_REQUIRE(index.numel() == 1, "index_select: a tensor without axes takes one index, not {}",
                 index.numel());
  return out.squeeze(0);
}

const Tensor& index_add_(const Tensor& x, int dim, const Tensor& index, const Tensor& source,
                         Scalar alpha) {
  return update_in_place(
      x, slices_update("index_add", x, dim, index, scaled_by(source, alpha), Writing::add));
}

Tensor index_add(const Tensor& x, int dim, const Tensor& index, const Tensor& source,
                 Scalar alpha) {
  return updated(x,
                 slices_update("index_add", x, dim, index, scaled_by(source, alpha), Writing::add));
}

const Tensor& index_copy_(const Tensor& x, int dim, const Tensor& index, const Tensor& source) {
  return update_in_place(x, slices_update("index_copy", x, dim, index, source, Writing::replace));
}

Tensor index_copy(const Tensor& x, int dim, const Tensor& index, const Tensor& source) {
  const char* name = "index_copy";
  const std::vector<Tensor> cast = autocast(name, {x, source});
  return updated(cast[0], slices_update(name, cast[0], dim, index, cast[1], Writing::replace));
}

const Tensor& index_fill_(const Tensor& x, int dim, const Tensor& index,
                          const TensorOrScalar& value) {
  return update_in_place(x, fill_update(x, dim, index, value));
}

Tensor index_fill(const Tensor& x, int dim, const Tensor& index, const TensorOrScalar& value) {
  return updated(x, fill_update(x, dim, index, value));
}

}  // namespace heddle
