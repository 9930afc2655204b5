#include "io/formats/strided.h"

#include <algorithm>

namespace heddle::io {
namespace {

struct Axis {
  std::int64_t size;
  std::int64_t step;  ///< In bytes.
};

/// From the start of the first element to the end of the last.
std::int64_t spanned_bytes(const StridedArray& array) {
  if (element_count(array.shape) == 0) return 0;
  std::int64_t elements = 1;
  for (std::size_t i = 0; i < array.shape.size(); ++i)
    elements = checked_sum(elements, checked_product(array.shape[i] - 1, array.strides[i]));
  return checked_product(elements, size_of(array.dtype));
}

/// A copy as runs of adjacent bytes, and the axes that step from run to run.
struct Runs {
  explicit Runs(const StridedArray& array) : bytes(size_of(array.dtype)) {
    for (std::size_t i = 0; i < array.shape.size(); ++i) {
      if (array.shape[i] > 1) axes.push_back({array.shape[i], array.strides[i] * bytes});
    }
    for (; !axes.empty() && axes.back().step == bytes; axes.pop_back()) bytes *= axes.back().size;
  }

  std::int64_t bytes;
  std::vector<Axis> axes;
};

/// Returns the end of what it wrote. `Size` may be a constant, which makes a copy one instruction.
template <class Size>
char* copy_runs(char* out, const char* in, std::span<const Axis> axes, Size run) {
  if (axes.empty()) return std::copy_n(in, run, out);
  const auto [size, step] = axes.front();
  if (axes.size() == 1) {
    for (std::int64_t i = 0; i < size; ++i, out += run) std::memcpy(out, in + i * step, run);
  } else {
    for (std::int64_t i = 0; i < size; ++i)
      out = copy_runs(out, in + i * step, axes.subspan(1), run);
  }
  return out;
}

void gather_runs(char* out, std::span<const char> stored, const Runs& runs) {
  const char* in = stored.data();
  if (runs.bytes == 2) {
    copy_runs(out, in, runs.axes, std::integral_constant<int, 2>());
  } else if (runs.bytes == 4) {
    copy_runs(out, in, runs.axes, std::integral_constant<int, 4>());
  } else {
    copy_runs(out, in, runs.axes, runs.bytes);
  }
}

void fix_order_and_signs(char* numbers, std::int64_t size, const StridedArray& array) {
  const int width = size_of(real_dtype(array.dtype));
  const bool conjugated = array.conjugated && is_complex(array.dtype);
  for (std::int64_t i = 0; i < size / width; ++i) {
    char* number = numbers + i * width;
    if (array.big_endian) std::reverse(number, number + width);
    if (array.negated != (conjugated && i % 2 == 1)) number[width - 1] ^= '\x80';
  }
}

Bytes decode_strided(const StridedArray& array) {
  const std::int64_t size = byte_count(array.dtype, array.shape);
  if (size == 0) return {};
  Bytes stored = array.source->read(array.offset, spanned_bytes(array));
  const Runs runs(array);
  const bool needs_fixing = array.big_endian || array.negated || array.conjugated;
  if (runs.axes.empty() && !needs_fixing) return stored;
  return Bytes::make(size, [&](char* out) {
    gather_runs(out, stored.view, runs);
    if (needs_fixing) fix_order_and_signs(out, size, array);
  });
}

}  // namespace

Entry strided_entry(const StridedArray& array) {
  HEDDLE_REQUIRE(array.shape.size() == array.strides.size(),
                 "the shape {} does not go with the strides {}", to_string(array.shape),
                 to_string(array.strides));
  const std::int64_t span = spanned_bytes(array);
  const std::int64_t end = checked_sum(array.offset, span);
  HEDDLE_REQUIRE(span == 0 || end <= array.source->size(),
                 "the file is truncated or damaged: {} {} ends {} bytes past its data", array.dtype,
                 to_string(array.shape), end - array.source->size());
  return {plain_info(array.dtype, array.shape), [array] { return decode_strided(array); }};
}

std::int64_t decoding_cost(const StridedArray& array) {
  const std::int64_t size = byte_count(array.dtype, array.shape);
  return size == 0 ? 0 : std::max(size, array.source->cost(array.offset, spanned_bytes(array)));
}

}  // namespace heddle::io
