// Tuning a whole computation, whose result must not change.
#pragma once

#include <heddle/runtime/autotune.h>

namespace heddle::autotune {

struct Calibration {
  std::vector<Report> reports;
  /// Whether any candidate was. If not, nothing is stored.
  bool timed = false;
  /// False where the cache could not take a decision.
  bool cached = true;
};

/// Explores all that `exercise` calls, as if nothing were stored. Then it keeps the winners with
/// which `results` gives what it gives without them, and returns the rest to their references. No
/// decision is stored before that. No other thread may use the autotuner meanwhile.
Calibration calibrate(const std::function<void()>& exercise,
                      const std::function<std::vector<std::int32_t>()>& results);

}  // namespace heddle::autotune
