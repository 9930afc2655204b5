#include "runtime/timeline.h"

#include <utility>

namespace heddle::runtime {

void Timeline::add(int label, int stream, std::unique_ptr<DriverEvent> start,
                   std::unique_ptr<DriverEvent> end) {
  // Events are dearer to keep than spans, and reading them slows the launches being timed.
  constexpr std::size_t kMostPending = 4096;
  const std::lock_guard lock(mutex_);
  pending_.push_back({label, stream, std::move(start), std::move(end)});
  while (pending_.size() > kMostPending && driver_.done(*pending_.front().end)) measure_oldest();
}

std::vector<Timeline::Span> Timeline::finish() {
  const std::lock_guard lock(mutex_);
  while (!pending_.empty()) {
    driver_.synchronize(*pending_.front().end);
    measure_oldest();
  }
  return std::exchange(spans_, {});
}

void Timeline::measure_oldest() {
  const Pending& work = pending_.front();
  spans_.push_back({work.label, work.stream, driver_.seconds_between(*origin_, *work.start),
                    driver_.seconds_between(*work.start, *work.end)});
  pending_.pop_front();
}

}  // namespace heddle::runtime
