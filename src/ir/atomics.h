#pragma once

#include "ir/operations.h"

namespace heddle::ir {

/// Whether `atomic` takes that kind on that dtype. The kernel language makes the floats' other
/// kinds from `compare_exchange`.
inline bool has_atomic(Atomic kind, DType dtype) {
  if (!is_floating(dtype)) return size_of(dtype) >= 4;
  if (kind == Atomic::load || kind == Atomic::compare_exchange) return size_of(dtype) >= 2;
  return (kind == Atomic::exchange || kind == Atomic::add) && size_of(dtype) >= 4;
}

}  // namespace heddle::ir
