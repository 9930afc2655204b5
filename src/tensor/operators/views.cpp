// Views of all of a tensor's elements, in another shape or order.
#include <algorithm>

#include "base/fail.h"
#include "tensor/autograd/history.h"
#include "tensor/checks.h"

namespace heddle {

using namespace tensors;

namespace {

/// Replaces a size of -1 with what gives the old element count.
Shape complete_shape(const char* operation, const Shape& old, const Shape& wanted) {
  const std::int64_t count = element_count(old);
  Shape shape = wanted;
  const auto open = std::ranges::find(shape, -1);
  if (open != shape.end()) *open = 1;
  HEDDLE_REQUIRE(std::ranges::all_of(shape, [](std::int64_t size) { return size >= 0; }),
                 "{}: in the shape {}, one size may be -1 and no other negative", operation,
                 to_string(wanted));
  const std::int64_t known = element_count(shape);
  if (open != shape.end()) {
    HEDDLE_REQUIRE(known > 0, "{}: the -1 in the shape {} could be any size; give the size",
                   operation, to_string(wanted));
    *open = count / known;
  }
  HEDDLE_REQUIRE(element_count(shape) == count,
                 "{}: the shape {} does not hold the {} elements of the shape {}", operation,
                 to_string(wanted), count, to_string(old));
  return shape;
}

/// The region's elements in another shape, if each new axis lies within evenly spaced elements.
std::optional<Region> reshaped(const Region& region, const Shape& shape) {
  Region result{region.storage, region.offset, shape, contiguous_strides(shape), region.seen_as};
  if (region.is_contiguous()) return result;
  int next = region.rank() - 1;
  // The evenly spaced elements that are left of the old axes taken so far.
  std::int64_t left = 1;
  std::int64_t step = 1;
  for (int axis = result.rank() - 1; axis >= 0; --axis) {
    for (; left % shape[axis] != 0; --next) {
      if (region.shape[next] == 1) continue;
      if (left == 1) step = region.strides[next];
      if (region.strides[next] != left * step) return std::nullopt;
      left *= region.shape[next];
    }
    result.strides[axis] = step;
    step *= shape[axis];
    left /= shape[axis];
  }
  return result;
}

/// A view of the same elements in the same order.
Tensor reshaped_view(const char* name, const Tensor& source, Region region) {
  return make_view(name, source, std::move(region),
                   [](const Backward& back) { return back.grad().reshape(back.input(0).shape); });
}

}  // namespace

Tensor Tensor::view(const Shape& shape) const {
  const auto region = reshaped(region_of(*this), complete_shape("view", this->shape(), shape));
  HEDDLE_REQUIRE(region, "view: the shape {} with strides {} cannot be seen as {}; use reshape",
                 to_string(this->shape()), to_string(strides()), to_string(shape));
  return reshaped_view("view", *this, *region);
}

Tensor Tensor::view(DType dtype) const {
  if (dtype == this->dtype()) return view(shape());
  return Access::tensor(reinterpreted("view", region_of(*this), dtype));
}

Tensor Tensor::reshape(const Shape& shape) const {
  const auto region = reshaped(region_of(*this), complete_shape("reshape", this->shape(), shape));
  return region ? reshaped_view("reshape", *this, *region) : contiguous().view(shape);
}

Tensor Tensor::flatten(int start_dim, int end_dim) const {
  const int first = checked_axis("flatten", start_dim, dim());
  const int last = checked_axis("flatten", end_dim, dim());
  HEDDLE_REQUIRE(first <= last, "flatten: the first axis, {}, comes after the last, {}", first,
                 last);
  if (dim() == 0) return view({1});
  if (first == last) return *this;
  Shape sizes = shape();
  sizes[first] = element_count({sizes.begin() + first, sizes.begin() + last + 1});
  sizes.erase(sizes.begin() + first + 1, sizes.begin() + last + 1);
  return reshape(sizes);
}

Tensor Tensor::unflatten(int dim, const Shape& sizes) const {
  const int axis = existing_axis("unflatten", *this, dim);
  HEDDLE_REQUIRE(!sizes.empty(), "unflatten: there are no sizes");
  const Shape parts = complete_shape("unflatten", {size(axis)}, sizes);
  Shape result = shape();
  result.insert(result.erase(result.begin() + axis), parts.begin(), parts.end());
  return view(result);
}

Tensor Tensor::permute(const Dims& dims) const {
  HEDDLE_REQUIRE(std::ssize(dims) == dim(), "permute: {} axes are given for the shape {}",
                 dims.size(), to_string(shape()));
  Region region = region_of(*this);
  Dims order;
  for (int i = 0; i < dim(); ++i) {
    const int axis = checked_axis("permute", dims[i], dim());
    HEDDLE_REQUIRE(std::ranges::count(order, axis) == 0, "permute: axis {} is given twice", axis);
    order.push_back(axis);
    region.shape[i] = shape()[axis];
    region.strides[i] = strides()[axis];
  }
  return make_view("permute", *this, std::move(region), [order](const Backward& back) {
    return back.grad().permute(inverse_permutation(order));
  });
}

Tensor Tensor::movedim(const Dims& sources, const Dims& destinations) const {
  HEDDLE_REQUIRE(sources.size() == destinations.size(), "movedim: {} axes are given {} places",
                 sources.size(), destinations.size());
  constexpr int kOpen = -1;
  Dims order(std::max(dim(), 1), kOpen);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const int source = checked_axis("movedim", sources[i], dim());
    int& place = order[checked_axis("movedim", destinations[i], dim())];
    HEDDLE_REQUIRE(place == kOpen && std::ranges::count(order, source) == 0,
                   "movedim: an axis or a place is given twice");
    place = source;
  }
  order.resize(dim());
  for (int axis = 0; axis < dim(); ++axis) {
    if (std::ranges::count(order, axis) == 0) *std::ranges::find(order, kOpen) = axis;
  }
  return permute(order);
}

Tensor Tensor::transpose(int dim0, int dim1) const {
  const int a = checked_axis("transpose", dim0, dim());
  const int b = checked_axis("transpose", dim1, dim());
  Region region = region_of(*this);
  if (a != b) {
    std::swap(region.shape[a], region.shape[b]);
    std::swap(region.strides[a], region.strides[b]);
  }
  return make_view("transpose", *this, std::move(region),
                   [a, b](const Backward& back) { return back.grad().transpose(a, b); });
}

Tensor Tensor::t() const {
  HEDDLE_REQUIRE(dim() <= 2, "t: the shape {} has more than two axes; use transpose",
                 to_string(shape()));
  return transpose(0, -1);
}

Tensor Tensor::expand(const Shape& shape) const {
  Shape sizes = shape;
  for (int back = 1; back <= std::min<int>(dim(), std::ssize(sizes)); ++back) {
    if (*(sizes.end() - back) == -1) *(sizes.end() - back) = size(-back);
  }
  element_count(sizes);
  return make_view("expand", *this, broadcast_to("expand", region_of(*this), sizes),
                   [](const Backward& back) { return back.grad(); });
}

Tensor Tensor::squeeze(std::optional<int> dim) const {
  const int only = dim ? checked_axis("squeeze", *dim, this->dim()) : -1;
  Region region = region_of(*this);
  for (int axis = this->dim() - 1; axis >= 0; --axis) {
    if (shape()[axis] == 1 && (!dim || axis == only)) region.drop_axis(axis);
  }
  return reshaped_view("squeeze", *this, std::move(region));
}

Tensor Tensor::unsqueeze(int dim) const {
  const int axis = checked_axis("unsqueeze", dim, this->dim() + 1);
  Region region = region_of(*this);
  const std::int64_t step = axis < region.rank() ? shape()[axis] * strides()[axis] : 1;
  region.shape.insert(region.shape.begin() + axis, 1);
  region.strides.insert(region.strides.begin() + axis, step);
  return reshaped_view("unsqueeze", *this, std::move(region));
}

}  // namespace heddle
