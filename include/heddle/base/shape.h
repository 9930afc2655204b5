#pragma once

#include <cstdint>
#include <string>

#include <heddle/base/small_vector.h>

namespace heddle {

/// Sizes, outermost first.
using Shape = SmallVector<std::int64_t>;
/// Steps between neighbours along each axis, in elements.
using Strides = SmallVector<std::int64_t>;

/// The product of the sizes. Throws `ValueError` for a negative size or an overflow.
std::int64_t element_count(const Shape& shape);

/// The strides of a row-major array without gaps.
Strides contiguous_strides(const Shape& shape);

/// "[2, 3]".
std::string to_string(const Shape& shape);

}  // namespace heddle
