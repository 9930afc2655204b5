#pragma once

#include <heddle/tensor/factories.h>

#include "tensor/layout.h"
#include "tensor/queue.h"

namespace heddle::tensors {

inline Queue& queue_for(const TensorOptions& options) {
  return Queue::of(options.device ? *options.device : Device("cpu"));
}

/// A tensor without memory, for the factories that take a model.
inline Tensor make_result_like(const Tensor& model, const TensorOptions& options) {
  return make_result(options.device ? Queue::of(*options.device) : queue_of(model),
                     options.dtype.value_or(model.dtype()), model.shape(),
                     dense_strides_like(region_of(model)));
}

/// A factory's last step.
inline Tensor made(const Tensor& tensor, const TensorOptions& options) {
  return tensor.requires_grad_(options.requires_grad);
}

}  // namespace heddle::tensors
