// The one form that every indexing operator is brought to, and the two operators on it. Each is the
// other's derivative.
#pragma once

#include <vector>

#include <heddle/tensor/tensor.h>

namespace heddle::tensors {

/// Names an element of a tensor for each position of `shape`.
struct Selection {
  static constexpr int kIndexed = -1;

  const char* operation = "";
  Shape shape;
  /// For each of the tensor's axes, the axis of `shape` that it follows, or `kIndexed`.
  std::vector<int> axes;
  /// One for each indexed axis, in order. They broadcast to `shape`.
  std::vector<Tensor> indices;
  /// Whether a negative index counts from the end.
  bool wraps = false;
  /// Whether it is known that no element is named twice.
  bool distinct = false;
  /// Whether it is known that every index is in range.
  bool checked = false;
  /// The axes of `shape` that are followed backwards.
  std::vector<int> reversed;

  /// Every element of a tensor of that shape, in its place.
  static Selection whole(const char* operation, const Shape& shape);
};

/// The selection with its indices on the tensor's device. Throws for an index of another dtype, and
/// for one out of range if finding that out needs no wait for a GPU.
Selection prepared(const Tensor& x, Selection selection);

/// The named elements.
Tensor take(const Tensor& x, Selection selection);

enum class Writing : std::uint8_t { replace, add };

/// An assignment to the named elements. The values broadcast to the selection's shape.
struct Update {
  Selection selection;
  Tensor values;
  Writing how = Writing::replace;
};

const Tensor& put_(const Tensor& x, Update update);
/// The same, to a copy of `x`.
Tensor put(const Tensor& x, Update update);

/// The tensor, or the number in a tensor without axes of the dtype and device of `x`.
Tensor values_for(const Tensor& x, const TensorOrScalar& values);

/// An index or a mask on the device of `x`, where it may come from "cpu".
Tensor brought_to(const char* operation, const Tensor& x, const Tensor& index);

}  // namespace heddle::tensors
