// Views: other shapes and strides on the same storage.
#include <algorithm>

#include "base/fail.h"
#include "base/math.h"
#include "tensor/checks.h"

namespace heddle {

using namespace tensors;

namespace {

/// Replaces a size of -1 with what gives the tensor's element count.
Shape complete_shape(const char* operation, const Tensor& tensor, const Shape& wanted) {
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
    *open = tensor.numel() / known;
  }
  HEDDLE_REQUIRE(element_count(shape) == tensor.numel(),
                 "{}: the shape {} does not hold the {} elements of the shape {}", operation,
                 to_string(wanted), tensor.numel(), to_string(tensor.shape()));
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

Region without_axis(Region region, int axis) {
  region.shape.erase(region.shape.begin() + axis);
  region.strides.erase(region.strides.begin() + axis);
  return region;
}

}  // namespace

Tensor Tensor::view(const Shape& shape) const {
  const auto region = reshaped(region_of(*this), complete_shape("view", *this, shape));
  HEDDLE_REQUIRE(region, "view: the shape {} with strides {} cannot be seen as {}; use reshape",
                 to_string(this->shape()), to_string(strides()), to_string(shape));
  return Access::tensor(*region);
}

Tensor Tensor::reshape(const Shape& shape) const {
  const auto region = reshaped(region_of(*this), complete_shape("reshape", *this, shape));
  return region ? Access::tensor(*region) : contiguous().view(shape);
}

Tensor Tensor::flatten(int start_dim, int end_dim) const {
  const int first = checked_axis("flatten", start_dim, dim());
  const int last = checked_axis("flatten", end_dim, dim());
  HEDDLE_REQUIRE(first <= last, "flatten: the first axis, {}, comes after the last, {}", first,
                 last);
  if (dim() == 0) return view({1});
  Shape sizes = shape();
  sizes[first] = element_count({sizes.begin() + first, sizes.begin() + last + 1});
  sizes.erase(sizes.begin() + first + 1, sizes.begin() + last + 1);
  return reshape(sizes);
}

Tensor Tensor::permute(const Dims& dims) const {
  HEDDLE_REQUIRE(std::ssize(dims) == dim(), "permute: {} axes are given for the shape {}",
                 dims.size(), to_string(shape()));
  Region region = region_of(*this);
  std::vector<bool> seen(dims.size());
  for (int i = 0; i < dim(); ++i) {
    const int axis = checked_axis("permute", dims[i], dim());
    HEDDLE_REQUIRE(!seen[axis], "permute: axis {} is given twice", axis);
    seen[axis] = true;
    region.shape[i] = shape()[axis];
    region.strides[i] = strides()[axis];
  }
  return Access::tensor(std::move(region));
}

Tensor Tensor::transpose(int dim0, int dim1) const {
  const int a = checked_axis("transpose", dim0, dim());
  const int b = checked_axis("transpose", dim1, dim());
  Region region = region_of(*this);
  if (a != b) {
    std::swap(region.shape[a], region.shape[b]);
    std::swap(region.strides[a], region.strides[b]);
  }
  return Access::tensor(std::move(region));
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
  return Access::tensor(broadcast_to("expand", region_of(*this), sizes));
}

Tensor Tensor::squeeze(std::optional<int> dim) const {
  const int only = dim ? checked_axis("squeeze", *dim, this->dim()) : -1;
  Region region = region_of(*this);
  for (int axis = this->dim() - 1; axis >= 0; --axis) {
    if (shape()[axis] == 1 && (!dim || axis == only)) region = without_axis(region, axis);
  }
  return Access::tensor(std::move(region));
}

Tensor Tensor::unsqueeze(int dim) const {
  const int axis = checked_axis("unsqueeze", dim, this->dim() + 1);
  Region region = region_of(*this);
  const std::int64_t step = axis < region.rank() ? shape()[axis] * strides()[axis] : 1;
  region.shape.insert(region.shape.begin() + axis, 1);
  region.strides.insert(region.strides.begin() + axis, step);
  return Access::tensor(std::move(region));
}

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
  Region region = without_axis(region_of(*this), axis);
  region.offset += (index < 0 ? index + shape()[axis] : index) * strides()[axis];
  return Access::tensor(std::move(region));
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
  Region region = region_of(*this);
  region.offset += first * region.strides[axis];
  region.shape[axis] = ceil_div(span, step);
  region.strides[axis] *= step;
  return Access::tensor(std::move(region));
}

std::vector<Tensor> Tensor::split_with_sizes(const Shape& sizes, int dim) const {
  const int axis = existing_axis("split", *this, dim);
  std::vector<Tensor> parts;
  std::int64_t first = 0;
  for (const std::int64_t length : sizes) {
    if (length < 0 || length > shape()[axis] - first) break;
    parts.push_back(narrow(axis, first, length));
    first += length;
  }
  HEDDLE_REQUIRE(parts.size() == sizes.size() && first == shape()[axis],
                 "split: the sizes {} do not add up to axis {} of the shape {}", to_string(sizes),
                 axis, to_string(shape()));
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
