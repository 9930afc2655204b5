#include <unistd.h>

#include <heddle/runtime/memory_guard.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <limits>
#include <mutex>
#include <thread>

#include "base/fail.h"
#include "runtime/device_state.h"

namespace heddle {
namespace {

using Seconds = std::chrono::duration<double>;

// Longer waits are made in pieces, as a clock's time point cannot hold every number of seconds.
constexpr Seconds kLongestWait{3600};

}  // namespace

struct MemoryWatchdog::State {
  State(const Device& device, const WatchdogOptions& options) : device(device), options(options) {
    sample();
    thread = std::thread([this] { watch(); });
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    {
      const std::lock_guard lock(mutex);
      stopped = true;
    }
    changed.notify_all();
    thread.join();
  }

  /// With the lock held, so that samples are applied in the order that they were taken.
  void sample() {
    free_bytes = device.memory_info().free_bytes;
    least_free_bytes = std::min(least_free_bytes, free_bytes);
    low = free_bytes < (low ? options.resume_bytes.value_or(options.low_bytes) : options.low_bytes);
    changed.notify_all();
  }

  void watch() {
    std::unique_lock lock(mutex);
    try {
      const Seconds interval(options.interval_seconds);
      while (!changed.wait_for(lock, interval, [&] { return stopped; })) sample();
    } catch (const Error&) {
      failure = std::current_exception();
      changed.notify_all();
    }
  }

  /// Throws what stopped the sampling, since the last sample says nothing of the present.
  std::unique_lock<std::mutex> lock_samples() {
    HEDDLE_REQUIRE(getpid() == process, "watchdog: its thread did not survive fork; make another");
    std::unique_lock lock(mutex);
    if (failure) std::rethrow_exception(failure);
    return lock;
  }

  const pid_t process = getpid();
  const Device device;
  const WatchdogOptions options;
  std::mutex mutex;
  std::condition_variable changed;
  std::int64_t free_bytes = 0;
  std::int64_t least_free_bytes = std::numeric_limits<std::int64_t>::max();
  bool low = false;
  bool stopped = false;
  std::exception_ptr failure;
  std::thread thread;
};

MemoryWatchdog::MemoryWatchdog(const Device& device, const WatchdogOptions& options) {
  const std::int64_t resume = options.resume_bytes.value_or(options.low_bytes);
  const std::int64_t total = device.memory_info().total_bytes;
  if (total == MemoryInfo::kUnknown) {
    fail<UnsupportedError>("watchdog: {} does not tell its free memory; set a budget instead",
                           device.name());
  }
  HEDDLE_REQUIRE(0 < options.low_bytes && options.low_bytes <= resume && resume <= total,
                 "watchdog: it needs 0 < low_bytes <= resume_bytes <= the {} bytes of {}, but was "
                 "given {} and {}",
                 total, device.name(), options.low_bytes, resume);
  HEDDLE_REQUIRE(options.interval_seconds > 0 && options.interval_seconds <= kLongestWait.count(),
                 "watchdog: the interval is {} seconds; give more than 0 and at most {}",
                 options.interval_seconds, kLongestWait.count());
  // A forked child has neither the thread to join nor a lock that it can trust.
  state_ = std::shared_ptr<State>(new State(device, options), [](const State* state) {
    if (getpid() == state->process) delete state;
  });
}

bool MemoryWatchdog::is_low() const {
  const auto lock = state_->lock_samples();
  return state_->low;
}

std::int64_t MemoryWatchdog::free_bytes() const {
  const auto lock = state_->lock_samples();
  return state_->free_bytes;
}

std::int64_t MemoryWatchdog::least_free_bytes() const {
  const auto lock = state_->lock_samples();
  return state_->least_free_bytes;
}

bool MemoryWatchdog::pause_while_low(std::optional<double> timeout_seconds) const {
  const Seconds limit(timeout_seconds.value_or(Seconds::max().count()));
  HEDDLE_REQUIRE(limit.count() >= 0, "pause_while_low: the time-out is {} seconds; give 0 or more",
                 limit.count());
  if (!is_low()) return true;
  const auto start = std::chrono::steady_clock::now();
  runtime::Access::state(state_->device).empty_cache();  // Queued calls can wait too.
  auto lock = state_->lock_samples();
  state_->sample();
  while (state_->low) {
    const Seconds left = limit - (std::chrono::steady_clock::now() - start);
    if (left <= Seconds::zero()) return false;
    state_->changed.wait_for(lock, std::min(left, kLongestWait));
    if (state_->failure) std::rethrow_exception(state_->failure);
  }
  return true;
}

}  // namespace heddle
