#pragma once

#include <optional>
#include <vector>

#include "ir/kernel.h"

namespace heddle::ir {

/// What holds for an integer in every lane of every thread.
struct IntegerFacts {
  /// It is a multiple of 2 to this power.
  int zero_bits = 0;
  /// It is from 0 to this. A sum or a product has a limit only if it cannot wrap.
  std::optional<std::uint64_t> limit;
  /// Its bits, if it is a constant. Floats have this too.
  std::optional<std::uint64_t> constant;
};

/// Indexed by `ValueId`.
std::vector<IntegerFacts> find_integer_facts(const Kernel& kernel);

/// The largest value of an integer type.
inline std::uint64_t largest(DType dtype) {
  return ~std::uint64_t{0} >> (64 - 8 * size_of(dtype) + (is_signed_integer(dtype) ? 1 : 0));
}

}  // namespace heddle::ir
