#include "llm/jinja/clock.h"

#include <ctime>
#include <utility>

namespace heddle::llm::jinja {
namespace {

thread_local std::optional<std::int64_t> stopped_reading;

}  // namespace

std::int64_t clock_reading() {
  if (stopped_reading) return *stopped_reading;
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return timegm(&local);
}

StoppedClock::StoppedClock(std::int64_t reading)
    : outer_(std::exchange(stopped_reading, reading)) {}

StoppedClock::~StoppedClock() { stopped_reading = outer_; }

}  // namespace heddle::llm::jinja
