// Holding one run's outputs against another's, on the host.
#pragma once

#include "runtime/tuning/placement.h"

namespace heddle::autotune {

/// What the reference did to a stretch of memory.
struct Expected {
  /// The inputs' elements, and zeros around them; empty where it holds only outputs.
  const Image& before;
  const Image& after;
  const std::vector<Placement>& outputs;
  const Policy& policy;
};

/// Says how `actual` departs from it, if it does. Floats of the outputs are compared within the
/// policy's tolerances, and every other byte exactly.
std::optional<std::string> find_difference(Image actual, const Expected& expected);

/// An operand that would pass if a run left it as it was, having begun with zeros.
std::optional<std::size_t> find_idle_output(const Expected& expected);

}  // namespace heddle::autotune
