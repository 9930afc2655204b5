#pragma once

#include <cstddef>
#include <cstdint>

#include "ir/operations.h"

namespace heddle::drivers::check {

/// A lane-by-lane operation on whole arrays of elements. It gives what `ir::evaluate` does.
struct Lanewise {
  using Loop = void (*)(const Lanewise&, void* out, const void* a, const void* b, const void* c,
                        int count);

  Lanewise() = default;
  /// `input` is the type of the last operand.
  Lanewise(ir::Op op, DType input, DType result);

  /// Operands that the operation lacks repeat its last one.
  void operator()(void* out, const void* a, const void* b, const void* c, int count) const {
    loop(*this, out, a, b, c, count);
  }

  ir::Op op{};
  DType input{};
  DType result{};
  Loop loop = nullptr;
};

/// The value of each code of i8, or of a float of 16 bits or fewer.
const float* narrow_values(DType dtype);

}  // namespace heddle::drivers::check
