#pragma once

#include <heddle/tensor/scalar.h>

namespace heddle::tensors {

/// The element of that dtype at a host address of any alignment.
Scalar scalar_at(const std::byte* address, DType dtype);

}  // namespace heddle::tensors
