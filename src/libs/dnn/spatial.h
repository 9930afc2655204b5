// The arguments that convolution and pooling have for each axis of an image.
#pragma once

#include <algorithm>

#include "base/fail.h"

namespace heddle::dnn {

/// The most elements along such an axis, and the largest of those arguments.
inline constexpr std::int64_t kLongestSide = 1 << 30;

/// How many such axes a shape [N, C, ...] has.
inline int spatial_axes(std::string_view operation, const Shape& shape) {
  HEDDLE_REQUIRE(shape.size() >= 3 && shape.size() <= 5,
                 "{}: the shape {} is not [N, C] and one to three sizes", operation,
                 to_string(shape));
  HEDDLE_REQUIRE(*std::max_element(shape.begin() + 2, shape.end()) <= kLongestSide,
                 "{}: a side of the shape {} is past the limit of 2^30", operation,
                 to_string(shape));
  return static_cast<int>(shape.size()) - 2;
}

/// One number for each axis, from those or from one for all.
inline Shape for_each_axis(std::string_view operation, std::string_view name, const Shape& numbers,
                           int axes, std::int64_t least) {
  const auto fits = [&](std::int64_t number) { return number >= least && number <= kLongestSide; };
  HEDDLE_REQUIRE(
      (numbers.size() == 1 || std::ssize(numbers) == axes) && std::ranges::all_of(numbers, fits),
      "{}: the {} is {}, and must be from {} to 2^30 for each of {} axes, or for all", operation,
      name, to_string(numbers), least, axes);
  return numbers.size() == 1 ? Shape(axes, numbers[0]) : numbers;
}

}  // namespace heddle::dnn
