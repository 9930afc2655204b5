#pragma once

#include <heddle/tensor/factories.h>

#include "tensor/queue.h"

namespace heddle::tensors {

inline Queue& queue_for(const TensorOptions& options) {
  return Queue::of(options.device ? *options.device : Device("cpu"));
}

}  // namespace heddle::tensors
