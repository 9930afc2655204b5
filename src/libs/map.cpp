#include "libs/map.h"

#include <algorithm>
#include <bit>
#include <deque>

#include "base/math.h"
#include "libs/nest.h"

namespace heddle::libs {

using namespace kernel;

namespace {

constexpr int kMapThreads = 256;
// The positions of a line that a core takes as one task.
constexpr int kMapStretch = 1024;

}  // namespace

void bind_shape(Arguments& arguments, std::string_view name, const Shape& shape) {
  const DType counter = counter_for(element_count(shape));
  arguments.scalar(name, counter, shape.front());
  for (std::size_t axis = 1; axis < shape.size(); ++axis) {
    arguments.scalar(name, counter, shape[axis]);
    if (counter == DType::i64) continue;
    // Granlund and Montgomery's multiplier, less its 33rd bit.
    const auto size = static_cast<std::uint64_t>(shape[axis]);
    const int shift = static_cast<int>(std::bit_width(size - 1));
    arguments.scalar(name, DType::u32, (((std::uint64_t{1} << shift) - size) << 32) / size + 1);
    arguments.count(name, shift);
  }
}

Coordinates unravel(const Inputs& inputs, std::string_view name, const Value& position) {
  const std::vector<Value> numbers = inputs.scalars(name);
  if (numbers[0].dtype() == DType::i64) return coordinates_at(numbers, cast(position, DType::i64));
  std::deque<Value> at{cast(position, DType::i32)};
  for (std::size_t end = numbers.size(); end > 1; end -= 3) {
    const Value rest = at.front();
    const Value bits = cast(rest, DType::u32);
    const Value quotient =
        cast((multiply_high(bits, numbers[end - 2]) + bits) >> numbers[end - 1], DType::i32);
    at.pop_front();
    at.push_front(rest - quotient * numbers[end - 3]);
    at.push_front(quotient);
  }
  return {at.begin(), at.end()};
}

void each_position(const Inputs& inputs, const std::function<void(const Coordinates&)>& body) {
  release_next();
  await_previous();
  const auto fastest = static_cast<std::size_t>(inputs.choice("map_fastest"));
  const auto visit = [&](const Coordinates& others, const Value& along) {
    Coordinates at;
    for (std::size_t axis = 0; axis < others.size(); ++axis)
      at.push_back(axis == fastest ? along : others[axis < fastest ? axis : axis - 1]);
    body(at);
  };
  if (!inputs.has("map_line")) {
    return if_(global_index() < inputs.scalar("map_count"), [&] {
      const Coordinates at = unravel(inputs, "map_shape", global_index());
      visit(at, at.back());
    });
  }
  // With the other coordinates from the block's index, a core's accesses are contiguous.
  const Coordinates at = unravel(inputs, "map_shape", block_index());
  const Value line = inputs.scalar("map_line");
  const Value begin = cast(at.back(), line.dtype()) * kMapStretch;
  const Value end = min(begin + kMapStretch, line);
  for (const Value first : range(begin, end, block_size()))
    if_(first + thread_index() < end, [&] { visit(at, first + thread_index()); });
}

LaunchOptions bind_positions(Arguments& arguments, const Target& target, const Shape& shape,
                             Spread spread) {
  const std::int64_t count = element_count(shape);
  const int fastest = spread.fastest + (spread.fastest < 0 ? static_cast<int>(shape.size()) : 0);
  Shape order = shape;
  std::rotate(order.begin() + fastest, order.begin() + fastest + 1, order.end());
  arguments.choice("map_fastest", fastest);
  const bool serial = target.has(Feature::serial_blocks);
  if (serial && !spread.singly && 2 * order.back() >= target.subgroup_size) {
    arguments.scalar("map_line", counter_for(count), order.back());
    order.back() = ceil_div(order.back(), kMapStretch);
    bind_shape(arguments, "map_shape", order);
    return {.blocks = element_count(order), .block = target.subgroup_size};
  }
  bind_shape(arguments.size("map_count", count), "map_shape", order);
  return {.threads = count, .block = serial && spread.singly ? 1 : kMapThreads};
}

int fastest_axis(const View& view) {
  int best = -1;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (view.size(axis) > 1 && view.stride(axis) > 0 &&
        (best < 0 || view.stride(axis) < view.stride(best)))
      best = axis;
  }
  return best < 0 ? view.rank() - 1 : best;
}

}  // namespace heddle::libs
