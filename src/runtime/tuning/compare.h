// Holding one run's outputs against another's, on the host.
#pragma once

#include <heddle/runtime/autotune.h>

namespace heddle::autotune {

/// The bytes of a stretch of device memory.
using Image = std::vector<std::byte>;

/// Where an operand lies in an image.
struct Placement {
  std::size_t operand;
  std::int64_t start;  ///< In bytes.
  View view;           ///< For its dtype, shape and strides.

  /// Calls `visit` with the byte offset of each element, in row-major order, while it gives true.
  void for_each(const std::function<bool(std::int64_t)>& visit) const;
};

/// Says how `actual` departs from `expected`, if it does. Floats of the outputs are compared within
/// the policy's tolerances, and every other byte exactly.
std::optional<std::string> find_difference(Image actual, const Image& expected,
                                           const std::vector<Placement>& outputs,
                                           const Policy& policy);

/// Whether an output has a finite element in `after` that its value in `before` would not pass for.
bool shows_work(const Image& before, const Image& after, const std::vector<Placement>& outputs,
                const Policy& policy);

}  // namespace heddle::autotune
