// Checks sorts and selections, and chooses their kernels.
#include <heddle/prim.h>

#include <bit>

#include "base/fail.h"
#include "base/math.h"
#include "libs/checks.h"
#include "libs/nest.h"
#include "libs/prim/keys.h"
#include "libs/views.h"

namespace heddle::prim {

using namespace kernel;

namespace {

// A core sorts longer lines sooner by their digits.
constexpr int kLongestSerialShortLine = 128;
// A thread reads a group, and smaller ones would leave too many.
constexpr int kLargestGroup = 16;
constexpr int kSmallestGroup = 4;
// A further round takes less time than sorting a longer line.
constexpr std::int64_t kQuickLine = 512;

void sort_lines(const Stream& stream, const Sorting& sorting, int bits) {
  const bool serial = stream.device().target().has(Feature::serial_blocks);
  if (sorting.keys.size(-1) <= (serial ? kLongestSerialShortLine : kLongestShortLine))
    return sort_short(stream, sorting);
  sort_by_digits(stream, sorting, bits);
}

void trace_leaders(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const KeyOrder order = KeyOrder::of(inputs);
  const libs::Array keys = inputs.array("keys").select(libs::leading(at));
  const int size = inputs.choice("group_size");
  const Value first = cast(at.back(), DType::i64) * size;
  const Value length = inputs.scalar("length");
  Variable best = ~constant(order.rank_dtype(), 0);
  if_(
      first + size <= length,
      [&] {
        best = reduce_lanes(order.rank(keys.load({first}, size, {.aligned = true})), Combine::min);
      },
      [&] {
        for (const Value i : range(first, length)) best = min(best, order.rank(keys.load({i})));
      });
  inputs.array("leaders").select(at).store({}, best);
}

/// A tournament. The first K keys all lie in the K groups of neighbours whose own first keys come
/// first, and finding those groups is the same problem on a shorter line.
void select_first(const Stream& stream, const Sorting& sorting, std::int64_t count) {
  static libs::Map find_leaders("top_k_leaders", trace_leaders);
  const View& keys = sorting.keys;
  if (keys.size(-1) <= std::max(kQuickLine, count * kSmallestGroup))
    return sort_short(stream, sorting);
  const auto size = static_cast<int>(std::bit_floor<std::uint64_t>(
      std::clamp<std::int64_t>(kQuickLine / count, kSmallestGroup, kLargestGroup)));
  const Shape shape = libs::resized(keys.shape(), -1, ceil_div(keys.size(-1), size));
  const View leaders = libs::scratch(stream, sorting.order.rank_dtype(), shape);
  libs::Arguments arguments;
  arguments.out("leaders", leaders).in("keys", keys).size("length", keys.size(-1));
  sorting.order.bind(arguments.choice("group_size", size));
  find_leaders.launch(stream, shape, arguments, {.singly = true});
  const View groups = libs::scratch(stream, DType::i32, libs::resized(shape, -1, count));
  select_first(stream, {{}, groups, leaders, {leaders.dtype()}}, count);
  sort_short(stream, sorting, groups, size);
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
  const bool selects = name == "top_k" && first.rank() == keys.rank();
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

void top_k(const Stream& stream, const View& values, const View& indices, const View& keys,
           int axis, bool largest) {
  const auto sorting = prepare_sorting("top_k", stream, values, indices, keys, axis, largest);
  if (!sorting) return;
  const std::int64_t count = (values.defined() ? values : indices).size(axis);
  if (count * kSmallestGroup <= kLongestShortLine || keys.size(axis) <= kLongestShortLine)
    return select_first(stream, *sorting, count);
  Sorting whole = *sorting;
  for (View* out : {&whole.values, &whole.indices}) {
    if (out->defined()) *out = libs::scratch(stream, out->dtype(), whole.keys.shape());
  }
  sort_by_digits(stream, whole, 8 * size_of(keys.dtype()));
  const int last = whole.keys.rank() - 1;
  if (values.defined()) libs::copy(stream, sorting->values, whole.values.narrow(last, 0, count));
  if (indices.defined()) libs::copy(stream, sorting->indices, whole.indices.narrow(last, 0, count));
}

}  // namespace heddle::prim
