#pragma once

#include <heddle/io/checkpoint.h>

namespace heddle::nn {

/// Fills a tensor of the stored one's shape, and of any dtype, strides and device.
void copy_stored(const Tensor& tensor, const io::StoredTensor& stored);

}  // namespace heddle::nn
