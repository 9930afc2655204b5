// The time that a template's `strftime_now` gives.
#pragma once

#include <cstdint>
#include <optional>

namespace heddle::llm::jinja {

/// What the local clock shows, as seconds since it showed the start of 1970. Unlike a moment, that
/// is the same date in any time zone.
std::int64_t clock_reading();

/// While it lives, `clock_reading` on this thread gives this.
class StoppedClock {
 public:
  explicit StoppedClock(std::int64_t reading);
  StoppedClock(const StoppedClock&) = delete;
  StoppedClock& operator=(const StoppedClock&) = delete;
  ~StoppedClock();

 private:
  std::optional<std::int64_t> outer_;
};

}  // namespace heddle::llm::jinja
