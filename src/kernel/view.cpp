// Tracing of accesses to strided arrays.
#include <heddle/kernel/threads.h>
#include <heddle/kernel/view.h>

#include <algorithm>

#include "base/fail.h"
#include "kernel/builder.h"

namespace heddle::kernel {
namespace {

using detail::Handle;
using detail::widened;

Value is_within(const Value& coordinate, Handle size) {
  const Value not_negative = coordinate >= 0;
  return not_negative & (coordinate < Value(size));
}

/// The buffer's own bounds do not show a coordinate that strays into the next row. This reports
/// one, and gives an index that those bounds refuse in place of `index`.
Value checked(Handle memory, const Value& index, const std::vector<detail::Coordinate>& coordinates,
              const Access& access, Location at) {
  Builder& builder = Builder::current();
  Variable result = index;
  for (const auto& [handle, size, axis] : coordinates) {
    const Value coordinate(handle);
    const Value outside = !is_within(coordinate, size);
    const bool masked = access.when.form != Operand<>::Form::absent;
    const Value wrong = masked ? outside & access.when : outside;
    const auto lowest = [&](const Value& numbers) {
      return reduce_lanes(select(wrong, cast(numbers, DType::i64), INT64_MAX), Combine::min);
    };
    const Value any = reduce_lanes(wrong, Combine::bit_or);
    const bool is_run = coordinate.lanes() > index.lanes();
    const Value element = lowest(is_run ? index + iota(index.dtype(), coordinate.lanes()) : index);
    builder.kernel().messages.push_back(
        fmt::format("coordinate {{}} is out of bounds for axis {}, whose size is {{}}", axis));
    builder.emit_effect(ir::Op::assert_,
                        {(!any).handle().id, memory.id, element.handle().id,
                         lowest(coordinate).handle().id, size.id},
                        {std::ssize(builder.kernel().messages) - 1}, at);
    result = select(index.lanes() > 1 ? wrong : any, INT32_MIN, result);
  }
  return result;
}

}  // namespace

Value detail::widened(const Operand<>& coordinate) {
  const Value value(detail::convert(coordinate, std::nullopt));
  if (!is_integer(value.dtype())) {
    Builder::current().fail_at(
        coordinate.where, fmt::format("a coordinate must be an integer, not {}", value.dtype()));
  }
  return kernel::cast({value, coordinate.where}, DType::i64);
}

std::size_t AnyView::find_axis(int axis, Location at) const {
  if (axis < -rank() || axis >= rank())
    Builder::current().fail_at(at, fmt::format("a view of rank {} has no axis {}", rank(), axis));
  return axis < 0 ? axis + rank() : axis;
}

Location AnyView::check_rank(const Position& position) const {
  const Location at = position.empty() ? Location() : position[0].where;
  if (position.size() != axes_.size()) {
    Builder::current().fail_at(
        at, fmt::format("a view of rank {} is given {} coordinates", rank(), position.size()));
  }
  return at;
}

Val<std::int64_t> AnyView::size(int axis, Location at) const {
  return Val<std::int64_t>(axes_[find_axis(axis, at)].size);
}

Val<std::int64_t> AnyView::stride(int axis, Location at) const {
  return Val<std::int64_t>(Value(axes_[find_axis(axis, at)].stride), at);
}

Position AnyView::gather(std::initializer_list<Operand<>> coordinates) {
  return {coordinates.begin(),
          std::ranges::find(coordinates, Operand<>::Form::absent, &Operand<>::form)};
}

Value AnyView::contains(const Position& position) const {
  check_rank(position);
  std::vector<Value> all{constant(DType::boolean, true)};
  for (const detail::Coordinate& fixed : selected_) {
    const Value within = is_within(Value(fixed.value), fixed.size);
    all.push_back(all.back() & within);
  }
  for (std::size_t axis = 0; axis < position.size(); ++axis) {
    const Value within = is_within(widened(position[axis]), axes_[axis].size);
    all.push_back(all.back() & within);
  }
  return all.back();
}

Operand<> AnyView::index(const Position& position, int lanes, const Access& access) const {
  const Location at = check_rank(position);
  std::vector<Value> coordinates;
  coordinates.reserve(position.size());
  for (const Operand<>& coordinate : position) coordinates.push_back(widened(coordinate));
  const bool run = lanes > 1 && std::ranges::all_of(coordinates, [](const Value& coordinate) {
                     return coordinate.lanes() == 1;
                   });
  if (run && position.empty())
    Builder::current().fail_at(at, "a view of rank 0 has no axis for a vector to lie along");

  std::vector<detail::Coordinate> all_coordinates = selected_;
  std::vector<Value> sums{Value(start_)};
  for (std::size_t axis = 0; axis < position.size(); ++axis) {
    const bool spreads = run && axis + 1 == position.size();
    const Value& first = coordinates[axis];
    const Value all = spreads ? first + iota(DType::i64, lanes, at) : first;
    all_coordinates.push_back({all.handle(), axes_[axis].size, static_cast<int>(axis)});
    const Value stride(axes_[axis].stride);
    const Value steps = cast({spreads && axes_[axis].unit ? first : all, at}, stride.dtype());
    sums.push_back(sums.back() + steps * stride);
  }
  if (!target().checks_bounds) return {sums.back(), at};
  return {checked(memory_, sums.back(), all_coordinates, access, at), at};
}

Value AnyView::load(const Position& position, int lanes, const Access& access) const {
  const Operand<> at = index(position, lanes, access);
  Access plain = access;
  plain.aligned = false;  // The strides have a say too, so that is left to the compiler to find.
  return Value(detail::load(memory_, at, std::max(lanes, Value(at.handle).lanes()), plain));
}

Value AnyView::load_or(const Position& position, const detail::Input& fallback) const {
  const Value inside = contains(position);
  const Value loaded = load(position, 1, {.when = inside});
  return Value(detail::select(Operand<>(inside, fallback.where), Operand<>(loaded), fallback,
                              loaded.type()));
}

void AnyView::store(const Position& position, const Operand<>& value, const Access& access) const {
  Access plain = access;
  plain.aligned = false;
  const int lanes = Builder::current().common_type({value}).lanes;
  detail::store(memory_, index(position, lanes, access), value, plain);
}

AnyView AnyView::select(int axis, const Operand<>& index) const {
  const auto dropped = static_cast<std::ptrdiff_t>(find_axis(axis, index.where));
  const Value coordinate = widened(index);
  const Value stride(axes_[dropped].stride);
  AnyView part = *this;
  part.start_ = (Value(start_) + cast(coordinate, stride.dtype()) * stride).handle();
  part.selected_.push_back({coordinate.handle(), axes_[dropped].size, static_cast<int>(dropped)});
  part.axes_.erase(part.axes_.begin() + dropped);
  return part;
}

AnyView AnyView::transpose(int axis0, int axis1, Location at) const {
  AnyView turned = *this;
  std::swap(turned.axes_[find_axis(axis0, at)], turned.axes_[find_axis(axis1, at)]);
  return turned;
}

}  // namespace heddle::kernel
