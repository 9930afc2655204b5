#include "runtime/device_state.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/settings.h"
#include "runtime/stream_state.h"

namespace heddle::runtime {
namespace {

Target with_settings(Target target, std::string_view disabled) {
  target.checks_bounds = flag_setting("HEDDLE_CHECK_BOUNDS", false) || target.checks_bounds;
  constexpr std::string_view kSeparators = ", ";
  for (auto first = disabled.find_first_not_of(kSeparators); first != std::string_view::npos;) {
    const auto end = disabled.find_first_of(kSeparators, first);
    target.set(parse_feature(disabled.substr(first, end - first)), false);
    first = disabled.find_first_not_of(kSeparators, end);
  }
  return target;
}

}  // namespace

DeviceState::DeviceState(std::string name, std::unique_ptr<Driver> driver,
                         std::string_view disabled)
    : name(std::move(name)),
      driver(std::move(driver)),
      description(this->driver->description()),
      target(with_settings(this->driver->target(), disabled)) {
  default_stream.emplace(Access::device(*this));
}

std::shared_ptr<StreamState> DeviceState::add_stream() {
  auto stream = std::make_shared<StreamState>(*this);
  const std::lock_guard lock(mutex_);
  std::erase_if(streams_, [](const auto& known) { return known.expired(); });
  streams_.push_back(stream);
  return stream;
}

Streams DeviceState::streams() {
  Streams live;
  const std::lock_guard lock(mutex_);
  for (const auto& known : streams_) {
    if (auto stream = known.lock()) live.push_back(std::move(stream));
  }
  return live;
}

void DeviceState::keep_fault(std::exception_ptr fault) {
  const std::lock_guard lock(mutex_);
  if (!kept_fault_) kept_fault_ = std::move(fault);
}

void DeviceState::throw_kept_fault() {
  const std::lock_guard lock(mutex_);
  if (kept_fault_) std::rethrow_exception(std::exchange(kept_fault_, nullptr));
}

void DeviceState::retire(std::shared_ptr<void> resource, const Streams& users) noexcept {
  Retired retired{std::move(resource)};
  try {
    for (const auto& stream : users) {
      auto event = stream->mark_pending_work();
      if (event && !driver->done(*event)) retired.events.push_back(std::move(event));
    }
  } catch (const DeviceError&) {
    return;  // A device that has failed or shut down runs nothing more, and the next wait says so.
  }
  if (retired.events.empty()) return;
  const std::lock_guard lock(mutex_);
  retired_.push_back(std::move(retired));
  any_retired_ = true;
}

void DeviceState::collect(bool quick) {
  if (!any_retired_) return;
  // Declared before the lock, as dropping a resource may retire others.
  std::vector<Retired> ended;
  const std::lock_guard lock(mutex_);
  const auto is_done = [&](const auto& event) { return driver->done(*event); };
  std::size_t kept = 0;
  std::size_t seen = 0;
  for (; seen < retired_.size(); ++seen) {
    if (std::ranges::all_of(retired_[seen].events, is_done)) {
      ended.push_back(std::move(retired_[seen]));
    } else if (quick) {
      break;
    } else {
      std::swap(retired_[kept++], retired_[seen]);
    }
  }
  retired_.erase(retired_.begin() + static_cast<std::ptrdiff_t>(kept),
                 retired_.begin() + static_cast<std::ptrdiff_t>(seen));
  any_retired_ = !retired_.empty();
}

void DeviceState::empty_cache() {
  // Dropping a graph retires the memory that it held, which takes a second round.
  for (int round = 0; round < 2; ++round) {
    std::deque<Retired> waiting;
    {
      const std::lock_guard lock(mutex_);
      waiting.swap(retired_);
    }
    for (const Retired& retired : waiting) {
      for (const auto& event : retired.events) driver->synchronize(*event);
    }
  }
  for (const auto& stream : streams()) stream->trim();
}

void DeviceState::require_no_capture(const char* operation) {
  for (const auto& stream : streams()) {
    if (stream->capture() != nullptr) stream->require_no_capture(operation);
  }
}

}  // namespace heddle::runtime
