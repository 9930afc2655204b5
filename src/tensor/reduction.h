#pragma once

#include <heddle/kernel.h>

namespace heddle::tensors {

/// A reduction, whole. Its elements are combined in any order.
struct Reduction {
  const char* name;
  kernel::Value (*identity)(DType accumulator);
  kernel::Value (*combine)(const kernel::Value& a, const kernel::Value& b);
  /// `combine` picks one of its operands, and the result is the first position of the one left.
  bool gives_position = false;
};

}  // namespace heddle::tensors
