#pragma once

#include <heddle/tensor.h>

namespace heddle::nn {

/// Whether two tensors are the same elements, and not merely parts of one storage.
inline bool are_tied(const Tensor& a, const Tensor& b) {
  return a.shares_storage_with(b) && a.storage_offset() == b.storage_offset() &&
         a.shape() == b.shape() && a.strides() == b.strides();
}

}  // namespace heddle::nn
