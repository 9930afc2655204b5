// The kernel language's `min` and `max` pass over a NaN. PyTorch's give it, as these do.
#pragma once

#include <heddle/kernel.h>

namespace heddle::tensors {

inline kernel::Value larger(const kernel::Value& a, const kernel::Value& b) {
  return select((a > b) | (a != a), a, b);
}

inline kernel::Value smaller(const kernel::Value& a, const kernel::Value& b) {
  return select((a < b) | (a != a), a, b);
}

}  // namespace heddle::tensors
