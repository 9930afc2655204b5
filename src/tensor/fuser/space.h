// The positions that the records of one kernel share.
//
// A space is a shape without axes of size 1. A record lies along some of its axes, its span, of
// which the record's own shape is a reshape that only merges neighbours: in the space [8, 16, 64],
// a result of the shape [128, 1] spans the first two.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "tensor/record.h"

namespace heddle::tensors {

using Space = std::span<const std::int64_t>;

constexpr AxisSet axis_bit(std::size_t axis) { return AxisSet{1} << axis; }
inline AxisSet all_axes(Space space) { return axis_bit(space.size()) - 1; }

/// The positions along those axes.
std::int64_t count_along(Space space, AxisSet axes);
/// The axes whose stride is not 0.
AxisSet varying_axes(const Strides& strides);

/// For a record that has a kernel to itself: the shape whose other sizes than 1 are its space, and
/// its span there.
const Shape& own_shape(const Record& record);
AxisSet own_span(const Record& record);
/// The span of a record's reads, given that of its write.
inline AxisSet read_span(const Record& record, AxisSet span, Space space) {
  return record.is_pointwise() ? span : all_axes(space);
}

/// The region's stride along each axis of the space, which is 0 outside the span.
Strides strides_in(Space space, AxisSet span, const Region& region);

/// Whether two regions have the same element at every position of the space.
bool coincide_in(Space space, AxisSet first_span, const Region& first, AxisSet second_span,
                 const Region& second);

/// Two spaces as one, whose axes are cut wherever either has a boundary.
class Overlay {
 public:
  /// Lays `guest` along a span of `host`. Nothing where their sizes do not divide one another.
  static std::optional<Overlay> of(Space host, AxisSet span, Space guest);

  Space space() const { return {sizes_.data(), rank_}; }
  AxisSet from_host(AxisSet axes) const { return translate(axes, host_); }
  AxisSet from_guest(AxisSet axes) const { return translate(axes, guest_); }

 private:
  /// For each axis, the bit of the one that it was cut from.
  using Origins = std::array<std::uint16_t, kMaxRank>;

  AxisSet translate(AxisSet axes, const Origins& origins) const;

  std::size_t rank_ = 0;
  std::array<std::int64_t, kMaxRank> sizes_{};
  Origins host_{};
  Origins guest_{};
};

}  // namespace heddle::tensors
