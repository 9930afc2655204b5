// Other views of the same elements, and new arrays for a library's own use.
#pragma once

#include <heddle/runtime.h>

namespace heddle::libs {

/// Uninitialised and row-major.
inline View scratch(const Stream& stream, DType dtype, const Shape& shape) {
  return {stream.allocate(dtype, element_count(shape)), shape};
}

inline View zeroed(const Stream& stream, DType dtype, const Shape& shape) {
  View view = scratch(stream, dtype, shape);
  stream.zero(view.buffer());
  return view;
}

/// Waits for the stream, and gives the first element of an i64 array.
inline std::int64_t read_count(const Stream& stream, const View& view) {
  std::int64_t count = 0;
  stream.read(&count, view.buffer().slice(0, 1));
  return count;
}

inline bool is_empty(const View& view) { return element_count(view.shape()) == 0; }

/// The shape with another size along one axis. A negative axis counts from the end.
Shape resized(Shape shape, int axis, std::int64_t size);

// An undefined view stays so in all of these.

View permuted(const View& view, const SmallVector<int>& order);
/// With that axis last.
View moved_last(const View& view, int axis);
/// With a new axis there, which repeats the elements.
View with_axis(const View& view, int axis, std::int64_t size = 1);
/// With two axes, of `outer` and `inner`, in place of that one.
View split_axis(const View& view, int axis, std::int64_t outer, std::int64_t inner);
/// `count` places along the axis: `first`, `first + step` and so on.
View stepped(const View& view, int axis, std::int64_t first, std::int64_t count, std::int64_t step);
/// As another dtype of the same width; or a complex view as its parts, along a new last axis.
View seen_as(const View& view, DType dtype);

/// Gives views that agree in all but their last `trailing` axes as few others as will do, and at
/// least `fewest`, so that fewer kernels are compiled. The first view is defined.
void merge_axes(const SmallVector<View*>& views, int trailing, int fewest = 1);

/// The axes but the last.
inline Shape lines_shape(const View& view) {
  return {view.shape().begin(), view.shape().end() - 1};
}

/// What sums of the dtype are kept in: f32 for narrower floats, and else itself.
constexpr DType wide_dtype(DType dtype) {
  return is_floating(dtype) && dtype != DType::f64 ? DType::f32 : dtype;
}

}  // namespace heddle::libs
