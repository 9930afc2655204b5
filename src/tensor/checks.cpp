#include "tensor/checks.h"

#include <algorithm>

#include "base/fail.h"

namespace heddle::tensors {

int checked_axis(const char* operation, int dim, int rank) {
  const int count = std::max(rank, 1);
  if (dim < -count || dim >= count) {
    fail<IndexError>("{}: there is no axis {}; give one from {} to {}", operation, dim, -count,
                     count - 1);
  }
  return dim < 0 ? dim + count : dim;
}

int existing_axis(const char* operation, const Tensor& tensor, int dim) {
  if (tensor.dim() == 0) fail<IndexError>("{}: the tensor has no axes", operation);
  return checked_axis(operation, dim, tensor.dim());
}

Shape broadcast_shapes(const char* operation, const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  auto size = result.rbegin();
  for (auto other = shorter.rbegin(); other != shorter.rend(); ++other, ++size) {
    HEDDLE_REQUIRE(*size == *other || *size == 1 || *other == 1,
                   "{}: the shapes {} and {} do not broadcast: the sizes {} and {} differ and "
                   "neither is 1",
                   operation, to_string(a), to_string(b), *size, *other);
    if (*size == 1) *size = *other;
  }
  return result;
}

Region broadcast_to(const char* operation, const Region& region, const Shape& shape) {
  const int gained = static_cast<int>(shape.size()) - region.rank();
  bool fits = gained >= 0;
  Strides strides(shape.size(), 0);
  for (int axis = 0; fits && axis < region.rank(); ++axis) {
    const bool same = region.shape[axis] == shape[gained + axis];
    if (same) strides[gained + axis] = region.strides[axis];
    fits = same || region.shape[axis] == 1;
  }
  HEDDLE_REQUIRE(fits, "{}: the shape {} does not broadcast to {}", operation,
                 to_string(region.shape), to_string(shape));
  return {region.storage, region.offset, shape, std::move(strides), region.seen_as};
}

Region reinterpreted(const char* operation, Region region, DType dtype) {
  const int from = size_of(region.dtype());
  const int to = size_of(dtype);
  const Region given = region;
  region.seen_as = dtype;
  if (from == to) return region;
  bool fits = region.rank() > 0 &&
              (region.strides.back() == 1 || region.shape.back() == 1 || region.count() == 0);
  const auto convert = [&](std::int64_t& elements, bool matters) {
    fits = fits && (!matters || elements * from % to == 0);
    elements = elements * from / to;
  };
  convert(region.offset, region.count() > 0);
  for (int axis = 0; axis + 1 < region.rank(); ++axis)
    convert(region.strides[axis], region.shape[axis] > 1 && region.count() > 0);
  if (fits) convert(region.shape.back(), true);
  HEDDLE_REQUIRE(fits,
                 "{}: the shape {} of {}, with strides {} and offset {}, is not whole elements of "
                 "{} along a dense last axis; clone it first",
                 operation, to_string(given.shape), given.dtype(), to_string(given.strides),
                 given.offset, dtype);
  region.strides.back() = 1;
  return region;
}

Dims inverse_permutation(const Dims& order) {
  Dims inverse(order.size());
  for (int i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

void require_same_device(const char* operation, const Tensor& a, const Tensor& b) {
  if (&queue_of(a) == &queue_of(b)) return;
  HEDDLE_REQUIRE(a.device().name() != b.device().name(),
                 "{}: one tensor is from before {} was lost and opened again; make it anew",
                 operation, a.device().name());
  fail("{}: the tensors are on {} and {}; move one with `to`", operation, a.device().name(),
       b.device().name());
}

void require_writable(const char* operation, const Tensor& tensor) {
  HEDDLE_REQUIRE(!region_of(tensor).repeats_elements(),
                 "{}: cannot write to a tensor that repeats its elements (shape {}, strides {}); "
                 "clone it first",
                 operation, to_string(tensor.shape()), to_string(tensor.strides()));
}

bool is_host(const Device& device) { return device.target().backend == "cpu"; }

}  // namespace heddle::tensors
