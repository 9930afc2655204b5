// Checks sorts and selections, and chooses the kernels of a sort.
#include <heddle/prim.h>

#include <bit>

#include "base/fail.h"
#include "libs/checks.h"
#include "libs/prim/keys.h"
#include "libs/views.h"

namespace heddle::prim {

using namespace kernel;

namespace {

// A core sorts longer lines sooner by their digits.
constexpr int kLongestSerialShortLine = 128;

void sort_lines(const Stream& stream, const Sorting& sorting, int bits) {
  const bool serial = stream.device().target().has(Feature::serial_blocks);
  if (sorting.keys.size(-1) <= (serial ? kLongestSerialShortLine : kLongestShortLine))
    return sort_short(stream, sorting);
  sort_by_digits(stream, sorting, bits);
}

}  // namespace

Value KeyOrder::rank(const Value& bits) const {
  const int width = 8 * size_of(dtype);
  const std::uint64_t sign = std::uint64_t{1} << (width - 1);
  const std::uint64_t all = sign | (sign - 1);
  Variable rank = cast(bits, rank_dtype());
  if (is_signed_integer(dtype)) rank ^= sign;
  if (is_floating(dtype)) {
    const int fraction = dtype == DType::f64   ? 52
                         : dtype == DType::f32 ? 23
                         : dtype == DType::f16 ? 10
                                               : 7;
    const std::uint64_t infinity = (sign - 1) >> fraction << fraction;
    const Value size = rank & (sign - 1);
    rank = select(size > infinity, all, select(rank >= sign, sign - size, sign + size));
  }
  return descending ? rank ^ all : Value(rank);
}

std::optional<Sorting> prepare_sorting(std::string_view name, const Stream& stream,
                                       const View& values, const View& indices, const View& keys,
                                       int axis, bool descending) {
  const libs::Checks check(name, stream);
  check.numbers("the keys", keys, keys.shape());
  axis = check.axis(keys, axis);
  const View& first = values.defined() ? values : indices;
  HEDDLE_REQUIRE(first.defined(), "{}: give an output for the values, the indices or both", name);
  const bool selects = name == "topk" && first.rank() == keys.rank();
  const Shape shape = selects ? libs::resized(keys.shape(), axis, first.size(axis)) : keys.shape();
  if (values.defined()) check.array("the values", values, shape, {keys.dtype()});
  if (indices.defined()) check.indices("the indices", indices, shape);
  check.writable("the values", values, {&keys, &indices});
  check.writable("the indices", indices, {&keys});
  HEDDLE_REQUIRE(shape[axis] <= keys.size(axis), "{}: a line of {} keys has no first {}", name,
                 keys.size(axis), shape[axis]);
  HEDDLE_REQUIRE(keys.size(axis) < std::int64_t{1} << 31,
                 "{}: a line of {} keys is past the limit of 2^31 - 1", name, keys.size(axis));
  if (libs::is_empty(first)) return std::nullopt;
  const DType bits = libs::bits_dtype(keys.dtype());
  Sorting sorting{libs::moved_last(libs::seen_as(values, bits), axis),
                  libs::moved_last(indices, axis),
                  libs::moved_last(libs::seen_as(keys, bits), axis),
                  {keys.dtype(), descending}};
  libs::merge_axes({&sorting.keys, &sorting.values, &sorting.indices}, 1);
  return sorting;
}

void sort(const Stream& stream, const View& values, const View& indices, const View& keys, int axis,
          bool descending) {
  if (const auto sorting = prepare_sorting("sort", stream, values, indices, keys, axis, descending))
    sort_lines(stream, *sorting, 8 * size_of(keys.dtype()));
}

void sort_below(const Stream& stream, const View& values, const View& indices, const View& keys,
                std::int64_t end) {
  if (const auto sorting = prepare_sorting("sort", stream, values, indices, keys, 0, false)) {
    const auto bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(end - 1) | 1));
    sort_lines(stream, *sorting, std::min(bits, 8 * size_of(keys.dtype())));
  }
}

}  // namespace heddle::prim
