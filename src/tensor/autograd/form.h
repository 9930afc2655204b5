#pragma once

#include "tensor/storage.h"

namespace heddle::tensors {

/// What a gradient has in common with its tensor.
struct Form {
  Shape shape;
  DType dtype = DType::f32;
  Queue* queue = nullptr;

  static Form of(const Tensor& tensor) {
    return {tensor.shape(), tensor.dtype(), &queue_of(tensor)};
  }
  Tensor zeros() const;
  /// "[2, 3] of f32 on cpu".
  std::string text() const;

  friend bool operator==(const Form&, const Form&) = default;
};

}  // namespace heddle::tensors
