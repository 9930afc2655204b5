#include <algorithm>

#include <heddle/runtime/buffer.h>

#include "base/fail.h"

namespace heddle {
namespace {

/// How many elements lie from the first to the last; negative if that overflows.
std::int64_t extent(const Shape& shape, const Strides& strides) {
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  std::int64_t total = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::int64_t span = 0;
    if (__builtin_mul_overflow(shape[axis] - 1, strides[axis], &span) ||
        __builtin_add_overflow(total, span, &total)) {
      return -1;
    }
  }
  return total;
}

int checked_axis(const char* operation, const View& view, int axis) {
  if (axis < -view.rank() || axis >= view.rank()) {
    fail<IndexError>("{}: a view of shape {} has no axis {}", operation, to_string(view.shape()),
                     axis);
  }
  return axis < 0 ? axis + view.rank() : axis;
}

/// The buffer from position `index` along `axis`. An empty view's strides may point past its end.
AnyBuffer starting_at(const View& view, int axis, std::int64_t index) {
  const AnyBuffer& buffer = view.buffer();
  if (buffer.size() == 0 || index == view.size(axis)) return buffer.slice(buffer.size(), 0);
  const std::int64_t first = index * view.stride(axis);
  return buffer.slice(first, buffer.size() - first);
}

}  // namespace

View::View(AnyBuffer buffer, const Shape& shape)
    : View(std::move(buffer), shape, contiguous_strides(shape)) {}

View::View(AnyBuffer buffer, Shape shape, Strides strides)
    : buffer_(std::move(buffer)), shape_(std::move(shape)), strides_(std::move(strides)) {
  element_count(shape_);
  HEDDLE_REQUIRE(strides_.size() == shape_.size() &&
                     std::ranges::all_of(strides_, [](std::int64_t step) { return step >= 0; }),
                 "view: the shape {} needs one stride an axis, none negative, but has {}",
                 to_string(shape_), to_string(strides_));
  const std::int64_t needed = extent(shape_, strides_);
  HEDDLE_REQUIRE(needed >= 0 && needed <= buffer_.size(),
                 "view: the shape {} with strides {} reaches past a buffer of {} elements",
                 to_string(shape_), to_string(strides_), buffer_.size());
  if (needed < buffer_.size()) buffer_ = buffer_.slice(0, needed);
}

bool View::is_contiguous() const {
  if (buffer_.size() == 0) return true;
  std::int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape_[axis] != 1 && strides_[axis] != expected) return false;
    expected *= shape_[axis];
  }
  return true;
}

View View::transpose(int axis0, int axis1) const {
  axis0 = checked_axis("transpose", *this, axis0);
  axis1 = checked_axis("transpose", *this, axis1);
  View result = *this;
  std::swap(result.shape_[axis0], result.shape_[axis1]);
  std::swap(result.strides_[axis0], result.strides_[axis1]);
  return result;
}

View View::narrow(int axis, std::int64_t first, std::int64_t count) const {
  axis = checked_axis("narrow", *this, axis);
  if (first < 0 || count < 0 || first > shape_[axis] || count > shape_[axis] - first) {
    fail<IndexError>("narrow: {} positions from {} do not lie along axis {} of {}", count, first,
                     axis, to_string(shape_));
  }
  Shape shape = shape_;
  shape[axis] = count;
  return {starting_at(*this, axis, first), std::move(shape), strides_};
}

View View::select(int axis, std::int64_t index) const {
  axis = checked_axis("select", *this, axis);
  if (index < 0 || index >= shape_[axis]) {
    fail<IndexError>("select: axis {} of {} has no position {}", axis, to_string(shape_), index);
  }
  Shape shape = shape_;
  Strides strides = strides_;
  shape.erase(shape.begin() + axis);
  strides.erase(strides.begin() + axis);
  return {starting_at(*this, axis, index), std::move(shape), std::move(strides)};
}

}  // namespace heddle
