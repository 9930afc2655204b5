#pragma once

#include <chrono>

#include "runtime/callbacks.h"

namespace heddle::data {

/// How long a wait or a pass over a dataset goes without a look for Ctrl-C.
inline constexpr std::chrono::milliseconds kInterruptInterval{20};

/// Lets Ctrl-C end a long loop. It is cheap enough to poll for every row.
class Interruptions {
 public:
  void poll() {
    if (Clock::now() < due_) return;
    runtime::check_interrupt();
    due_ = Clock::now() + kInterruptInterval;
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point due_ = Clock::now() + kInterruptInterval;
};

}  // namespace heddle::data
