#include <heddle/base/shape.h>

#include <algorithm>

#include "base/fail.h"

namespace heddle {

std::int64_t element_count(const Shape& shape) {
  // Zero sizes are left out of the product, so that the strides of an empty shape fit too.
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t size : shape) {
    HEDDLE_REQUIRE(size >= 0, "shape: {} has a negative size", to_string(shape));
    empty = empty || size == 0;
    HEDDLE_REQUIRE(!__builtin_mul_overflow(count, std::max<std::int64_t>(size, 1), &count),
                   "shape: {} has more than 2^63 elements", to_string(shape));
  }
  return empty ? 0 : count;
}

Strides contiguous_strides(const Shape& shape) {
  element_count(shape);
  Strides strides(shape.size());
  std::int64_t step = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = step;
    step *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t size : shape) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(size);
  }
  return text + "]";
}

}  // namespace heddle
