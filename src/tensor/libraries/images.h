// Where the channels of an image's results lie.
#pragma once

#include <algorithm>

#include "tensor/storage.h"

namespace heddle::tensors {

/// Whether [N, C, ...] of four or five axes has its channels nearer together than its pixels. Where
/// it has one pixel, or one channel, the two orders are the same.
inline bool has_channels_last(const Tensor& x) {
  if (x.dim() < 4 || x.size(1) == 1 || x.stride(1) == 0) return false;
  bool has_pixels = false;
  for (int axis = 2; axis < x.dim(); ++axis) {
    if (x.size(axis) > 1 && x.stride(axis) <= x.stride(1)) return false;
    has_pixels |= x.size(axis) > 1;
  }
  return has_pixels;
}

/// The shape and the order of a result.
struct ImageForm {
  Shape shape;
  bool channels_last;

  static ImageForm of(const Tensor& x) { return {x.shape(), has_channels_last(x)}; }

  Tensor result_beside(const Tensor& model, std::optional<DType> dtype = {}) const {
    Shape stored = shape;
    if (channels_last) std::rotate(stored.begin() + 1, stored.begin() + 2, stored.end());
    Strides strides = contiguous_strides(stored);
    if (channels_last) std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
    return make_result(queue_of(model), dtype.value_or(model.dtype()), shape, strides);
  }
};

}  // namespace heddle::tensors
