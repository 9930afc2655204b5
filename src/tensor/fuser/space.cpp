#include "tensor/fuser/space.h"

#include <algorithm>

namespace heddle::tensors {

const Shape& own_shape(const Record& record) {
  const bool reduces = std::holds_alternative<ReductionCall>(record.call);
  return (reduces ? record.reads : record.writes)[0].shape;
}

std::int64_t count_along(Space space, AxisSet axes) {
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < space.size(); ++axis) {
    if ((axes & axis_bit(axis)) != 0) count *= space[axis];
  }
  return count;
}

AxisSet varying_axes(const Strides& strides) {
  AxisSet axes = 0;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] != 0) axes |= axis_bit(axis);
  }
  return axes;
}

AxisSet own_span(const Record& record) {
  const auto* reduction = std::get_if<ReductionCall>(&record.call);
  const Shape& shape = own_shape(record);
  AxisSet span = 0;
  for (std::size_t axis = 0, next = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (reduction == nullptr || !reduction->reduced[axis]) span |= axis_bit(next);
    ++next;
  }
  return span;
}

Strides strides_in(Space space, AxisSet span, const Region& region) {
  Strides strides(space.size());
  int own = region.rank();
  std::int64_t covered = 1;  // Of the region's axis `own`.
  for (std::size_t axis = space.size(); axis-- > 0;) {
    if ((span & axis_bit(axis)) == 0) continue;
    for (; own == region.rank() || covered == region.shape[own]; --own) covered = 1;
    strides[axis] = region.strides[own] * covered;
    covered *= space[axis];
  }
  return strides;
}

bool coincide_in(Space space, AxisSet first_span, const Region& first, AxisSet second_span,
                 const Region& second) {
  if (first_span == second_span && first.coincides_with(second)) return true;
  return first.storage == second.storage && first.offset == second.offset &&
         (!first.storage || first.dtype() == second.dtype()) &&
         strides_in(space, first_span, first) == strides_in(space, second_span, second);
}

std::optional<Overlay> Overlay::of(Space host, AxisSet span, Space guest) {
  if (count_along(host, span) != count_along(guest, all_axes(guest))) return std::nullopt;
  Overlay overlay;

  std::size_t other = 0;
  std::int64_t covered = 1;  // Of the guest's axis `other`.
  for (std::size_t axis = 0; axis < host.size(); ++axis) {
    const bool shared = (span & axis_bit(axis)) != 0;
    for (std::int64_t rest = host[axis]; rest > 1;) {
      const std::int64_t other_rest = shared ? guest[other] / covered : rest;
      const std::int64_t size = std::min(rest, other_rest);
      const std::size_t next = overlay.rank_++;
      if (std::max(rest, other_rest) % size != 0 || next == kMaxRank) return std::nullopt;
      overlay.sizes_[next] = size;
      overlay.host_[next] = axis_bit(axis);
      rest /= size;
      if (!shared) continue;
      overlay.guest_[next] = axis_bit(other);
      covered = size == other_rest ? 1 : covered * size;
      other += size == other_rest ? 1 : 0;
    }
  }
  return overlay;
}

AxisSet Overlay::translate(AxisSet axes, const Origins& origins) const {
  AxisSet result = 0;
  for (std::size_t axis = 0; axis < rank_; ++axis) {
    if ((axes & origins[axis]) != 0) result |= axis_bit(axis);
  }
  return result;
}

}  // namespace heddle::tensors
