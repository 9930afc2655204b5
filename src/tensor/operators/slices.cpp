// Views of some of a tensor's elements.
#include <algorithm>

#include <heddle/tensor.h>

#include "base/fail.h"
#include "base/math.h"
#include "tensor/autograd/history.h"
#include "tensor/checks.h"

namespace heddle {

using namespace tensors;

namespace {

Region run_along(Region region, int axis, std::int64_t first, std::int64_t length) {
  region.offset += first * region.strides[axis];
  region.shape[axis] = length;
  return region;
}

/// `take` gives the same part of another tensor of the source's shape.
template <class Take>
Tensor part_view(const char* name, const Tensor& source, Region region, Take take) {
  return make_view(name, source, std::move(region), [take](const Backward& back) {
    if (back.grad().shape() == back.input(0).shape) return back.grad();
    Tensor whole = back.zeros_like_input(0);
    take(whole).copy_(back.grad());
    return whole;
  });
}

}  // namespace

Tensor Tensor::narrow(int dim, std::int64_t start, std::int64_t length) const {
  const int axis = existing_axis("narrow", *this, dim);
  const std::int64_t first = start < 0 ? start + shape()[axis] : start;
  if (first < 0 || length < 0 || length > shape()[axis] - first) {
    fail<IndexError>("narrow: {} positions from {} do not lie along axis {} of the shape {}",
                     length, start, axis, to_string(shape()));
  }
  return slice(axis, first, first + length);
}

Tensor Tensor::select(int dim, std::int64_t index) const {
  const int axis = existing_axis("select", *this, dim);
  if (index < -shape()[axis] || index >= shape()[axis]) {
    fail<IndexError>("select: axis {} of the shape {} has no position {}", axis, to_string(shape()),
                     index);
  }
  Region region = run_along(region_of(*this), axis, index < 0 ? index + shape()[axis] : index, 1);
  region.drop_axis(axis);
  return part_view("select", *this, std::move(region),
                   [=](const Tensor& whole) { return whole.select(axis, index); });
}

Tensor Tensor::slice(int dim, std::optional<std::int64_t> start, std::optional<std::int64_t> end,
                     std::int64_t step) const {
  const int axis = existing_axis("slice", *this, dim);
  HEDDLE_REQUIRE(step > 0, "slice: the step is {}, and must be positive", step);
  const std::int64_t length = shape()[axis];
  const auto place = [&](std::int64_t index) {
    return std::clamp<std::int64_t>(index < 0 ? index + length : index, 0, length);
  };
  const std::int64_t first = place(start.value_or(0));
  const std::int64_t span = std::max<std::int64_t>(place(end.value_or(length)) - first, 0);
  // A longer step picks the same one position, and could overflow.
  step = std::min(step, std::max<std::int64_t>(length, 1));
  Region region = run_along(region_of(*this), axis, first, ceil_div(span, step));
  region.strides[axis] *= step;
  return part_view("slice", *this, std::move(region), [=](const Tensor& whole) {
    return whole.slice(axis, first, first + span, step);
  });
}

Tensor Tensor::diagonal(std::int64_t offset, int dim1, int dim2) const {
  const int rows = existing_axis("diagonal", *this, dim1);
  const int columns = existing_axis("diagonal", *this, dim2);
  HEDDLE_REQUIRE(rows != columns, "diagonal: axis {} is given twice", rows);
  const std::int64_t shift = std::clamp(offset, -size(rows), size(columns));
  const std::int64_t top = std::max<std::int64_t>(-shift, 0);
  const std::int64_t left = std::max<std::int64_t>(shift, 0);
  const std::int64_t length = std::min(size(rows) - top, size(columns) - left);
  Region region = region_of(*this);
  if (length > 0) region.offset += top * stride(rows) + left * stride(columns);
  region.drop_axis(std::max(rows, columns));
  region.drop_axis(std::min(rows, columns));
  region.shape.push_back(length);
  region.strides.push_back(stride(rows) + stride(columns));
  return part_view("diagonal", *this, std::move(region),
                   [=](const Tensor& whole) { return whole.diagonal(shift, rows, columns); });
}

std::vector<Tensor> Tensor::unbind(int dim) const {
  const int axis = existing_axis("unbind", *this, dim);
  std::vector<Tensor> parts = split_with_sizes(Shape(size(axis), 1), axis);
  for (Tensor& part : parts) part = part.squeeze(axis);
  return parts;
}

std::vector<Tensor> Tensor::split_with_sizes(const Shape& sizes, int dim) const {
  const int axis = existing_axis("split", *this, dim);
  std::vector<Tensor> parts;
  std::int64_t first = 0;
  for (const std::int64_t length : sizes) {
    if (length < 0 || length > shape()[axis] - first) break;
    parts.push_back(alias_of(*this, run_along(region_of(*this), axis, first, length)));
    first += length;
  }
  HEDDLE_REQUIRE(parts.size() == sizes.size() && first == shape()[axis],
                 "split: the sizes {} do not add up to axis {} of the shape {}", to_string(sizes),
                 axis, to_string(shape()));
  if (parts.empty() || !is_grad_enabled() || !requires_grad()) return parts;
  // With a node for each part, every one of their gradients would take the size of the whole.
  record_views("split", *this, parts, [axis, count = parts.size()](const Backward& back) {
    Gradients grads;
    for (std::size_t i = 0; i < count; ++i) grads.push_back(back.grad(i));
    return Gradients{cat(grads, axis)};
  });
  return parts;
}

std::vector<Tensor> Tensor::split(std::int64_t size, int dim) const {
  const std::int64_t length = shape()[existing_axis("split", *this, dim)];
  HEDDLE_REQUIRE(size > 0 || (size == 0 && length == 0),
                 "split: the size of a part is {}, and must be positive", size);
  if (length == 0) return {*this};
  Shape sizes(length / size, size);
  if (length % size != 0) sizes.push_back(length % size);
  return split_with_sizes(sizes, dim);
}

std::vector<Tensor> Tensor::chunk(std::int64_t chunks, int dim) const {
  const std::int64_t length = shape()[existing_axis("chunk", *this, dim)];
  HEDDLE_REQUIRE(chunks > 0, "chunk: the number of parts is {}, and must be positive", chunks);
  if (length == 0) return split_with_sizes(Shape(chunks, 0), dim);
  return split((length - 1) / chunks + 1, dim);
}

}  // namespace heddle
