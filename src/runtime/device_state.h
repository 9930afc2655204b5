// What a `Device` points to, and the way from each public handle to its state.
#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <heddle/runtime.h>

#include "runtime/driver.h"
#include "runtime/kernel_cache.h"
#include "runtime/labels.h"
#include "runtime/log.h"
#include "runtime/memory/guard.h"
#include "runtime/memory/pinned.h"
#include "runtime/timeline.h"

namespace heddle::runtime {

using Streams = std::vector<std::shared_ptr<StreamState>>;

/// Raises `value` to `least` where it is lower.
inline void raise_to(std::atomic<std::int64_t>& value, std::int64_t least) {
  std::int64_t seen = value;
  while (seen < least && !value.compare_exchange_weak(seen, least)) continue;
}

/// Never destroyed, so handles in static storage and work in flight are safe at exit.
struct DeviceState {
  DeviceState(std::string name, std::unique_ptr<Driver> driver, std::string_view disabled);

  /// A stream that closes with its last handle. `foreign_owner` is given for an adopted one.
  Stream add_stream(std::unique_ptr<DriverStream> native, int priority,
                    std::optional<std::shared_ptr<void>> foreign_owner = std::nullopt);
  Streams streams();

  /// Keeps `resource` until the work queued so far on `users` has ended. No stream may be locked.
  void retire(std::shared_ptr<void> resource, const Streams& users) noexcept;
  /// The same until an event that exists. A new one could wait for room in the driver's queue.
  void retire(std::shared_ptr<void> resource, std::shared_ptr<DriverEvent> end) noexcept;
  /// Drops the retired resources whose work has ended. A quick pass stops at the first that is
  /// busy.
  void collect(bool quick = false);
  /// Whether a thread is in `collect`.
  bool is_dropping() const { return dropping_ > 0; }
  /// Waits for retired resources, and frees every kept block that can be freed.
  void empty_cache();
  /// Frees one stream's unused segments.
  void trim(StreamState& stream);
  /// Runs the flush hooks, whose calls may hold memory that the caller has dropped: not in a
  /// callback, where they would fail for lack of it, and not of a stream that is being captured.
  void flush();

  /// Throws `ValueError` if this thread is capturing one of the device's streams.
  void require_no_capture(const char* operation);

  /// Calls the driver through `action`, and adds the kernel's name to a `Fault`. No stream may be
  /// locked.
  template <class Action>
  decltype(auto) naming_faults(Action action) {
    try {
      return action();
    } catch (const Fault& fault) {
      throw DeviceError(explain(fault));
    }
  }
  /// The same for a call in which the driver takes memory of its own, and which may be repeated:
  /// cached blocks give way to it.
  template <class Action>
  decltype(auto) making_room(Action action) {
    for (bool emptied = false;; emptied = true) {
      try {
        return naming_faults(action);
      } catch (const OutOfMemoryError& error) {
        if (emptied) throw with_sizes(error);
      }
      empty_cache();
    }
  }
  MemoryInfo memory_info();

  /// Throws `ValueError` if there is one already.
  void start_timeline(std::shared_ptr<Timeline> timeline);
  std::shared_ptr<Timeline> stop_timeline();
  /// Null unless a profiler is on.
  std::shared_ptr<Timeline> timeline();

  /// Holds the first error that had no caller to go to, until a wait outside any callback throws
  /// it.
  void keep_fault(const std::exception_ptr& fault);
  /// The same for the waits of one thread, by its `thread_number`.
  void keep_fault(const std::exception_ptr& fault, std::uint64_t thread);
  /// False if it has been thrown already.
  bool withdraw_fault(const std::exception_ptr& fault);
  void throw_kept_fault();

  const std::string name;
  const std::unique_ptr<Driver> driver;
  const std::string description;
  const Target target;  ///< The driver's, as the settings change it.

  /// Whether streams wait after each command, so that a fault has one suspect.
  const bool launch_blocking;

  KernelCache kernel_cache;
  Labels labels;
  Ledger memory;
  Guard guard{*this};
  PinnedMemory pinned{*driver};
  std::atomic<std::int64_t> launches = 0;
  /// Numbers the launches of all streams and captures, so one stamp on an allocation serves all.
  std::atomic<std::int64_t> launch_serial = 0;
  /// Adopted and exposed buffers may alias one another, so they share one `last_write`.
  std::atomic<std::int64_t> last_exposed_write = 0;
  std::optional<Stream> default_stream;

 private:
  struct Retired {
    std::shared_ptr<void> resource;
    std::vector<std::shared_ptr<DriverEvent>> events;
  };

  void keep(Retired retired);
  std::vector<Retired> take_ended(bool quick);
  std::string explain(const Fault& fault);
  OutOfMemoryError with_sizes(const OutOfMemoryError& error);

  std::mutex mutex_;
  std::mutex trim_mutex_;  // Held from taking segments out of a pool until they are freed.
  std::atomic<int> stream_count_ = 0;
  std::string explanation_;
  std::shared_ptr<Timeline> timeline_;
  std::atomic<bool> has_timeline_ = false;
  std::vector<std::weak_ptr<StreamState>> streams_;
  std::map<std::uint64_t, std::exception_ptr> kept_faults_;  // By thread, and at 0 for any.
  std::deque<Retired> retired_;
  std::atomic<bool> any_retired_ = false;
  std::atomic<int> dropping_ = 0;
};

struct EventState {
  explicit EventState(DeviceState& device) : device(device) {}

  DeviceState& device;
  std::unique_ptr<DriverEvent> event;
  PendingLogs logs;  ///< Of the work before it.
  std::weak_ptr<StreamState> stream;
  std::int64_t queued = 0;  ///< That stream's count of work before it.
};

struct Access {
  static DeviceState& state(const Device& device) { return *device.state_; }
  static StreamState& state(const Stream& stream) { return *stream.state_; }
  static EventState& state(const Event& event) { return *event.state_; }
  static const std::shared_ptr<Allocation>& allocation(const AnyBuffer& buffer) {
    return buffer.allocation_;
  }
  static std::int64_t offset(const AnyBuffer& buffer) { return buffer.offset_; }

  static Device device(DeviceState& state) {
    Device device;
    device.state_ = &state;
    return device;
  }
  static Stream stream(std::shared_ptr<StreamState> state) {
    Stream stream;
    stream.state_ = std::move(state);
    return stream;
  }
  static Event event(std::shared_ptr<EventState> state) {
    Event event;
    event.state_ = std::move(state);
    return event;
  }
  static AnyBuffer buffer(std::shared_ptr<Allocation> allocation, DType dtype, std::int64_t size) {
    AnyBuffer buffer;
    buffer.allocation_ = std::move(allocation);
    buffer.dtype_ = dtype;
    buffer.size_ = size;
    return buffer;
  }
};

}  // namespace heddle::runtime
