#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle::tensors {

/// As `DeltaOptions::normalize`, along the last axis and in f32.
Tensor unit_length(const Tensor& x);

}  // namespace heddle::tensors
