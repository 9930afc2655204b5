// Copies of tensors with their elements in other places.
#pragma once

#include <vector>

#include <heddle/tensor/tensor.h>

namespace heddle {

/// Joins tensors along an axis, in the dtype that they promote to.
Tensor cat(const std::vector<Tensor>& tensors, int dim = 0);

}  // namespace heddle
