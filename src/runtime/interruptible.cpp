#include "runtime/interruptible.h"

#include <chrono>
#include <thread>

#include "runtime/callbacks.h"
#include "runtime/stream_state.h"

namespace heddle::runtime {

void poll_until(const std::function<bool()>& done) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  if (!has_interrupt_check() || callback_depth() > 0) return;
  const Clock::time_point start = Clock::now();
  for (Clock::time_point last_check = start; !done();) {
    const Clock::time_point now = Clock::now();
    if (now - last_check > 20ms) {
      check_interrupt();
      last_check = now;
    }
    // A short wait is spun through, and a long one ends late by a hundredth at the most.
    if (now - start < 10ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<Clock::duration>((now - start) / 100, 1ms));
    }
  }
}

void poll_until_idle(const Stream& stream) {
  StreamState& state = Access::state(stream);
  if (!has_interrupt_check() || state.capture() != nullptr) return;
  const auto mark = state.mark_pending_work();
  if (!mark) return;
  DeviceState& device = state.device;
  poll_until([&] { return device.naming_faults([&] { return device.driver->done(*mark); }); });
}

}  // namespace heddle::runtime
