// What a `Device` points to, and the way from each public handle to its state.
#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <heddle/runtime.h>

#include "runtime/driver.h"
#include "runtime/kernel_cache.h"
#include "runtime/log.h"
#include "runtime/pool.h"

namespace heddle::runtime {

using Streams = std::vector<std::shared_ptr<StreamState>>;

/// Never destroyed, so handles in static storage and work in flight are safe at exit.
struct DeviceState {
  DeviceState(std::string name, std::unique_ptr<Driver> driver, std::string_view disabled);

  std::shared_ptr<StreamState> add_stream();
  Streams streams();

  /// Keeps `resource` until the work queued so far on `users` has ended. No stream may be locked.
  void retire(std::shared_ptr<void> resource, const Streams& users) noexcept;
  /// Drops the retired resources whose work has ended. A quick pass stops at the first that is
  /// busy.
  void collect(bool quick = false);
  /// Waits for retired resources, and frees every kept block that can be freed.
  void empty_cache();

  /// Throws `ValueError` if this thread is capturing one of the device's streams.
  void require_no_capture(const char* operation);

  /// Holds the first fault of a stream that has closed, until it is thrown.
  void keep_fault(std::exception_ptr fault);
  void throw_kept_fault();

  const std::string name;
  const std::unique_ptr<Driver> driver;
  const std::string description;
  const Target target;  ///< The driver's, as the settings change it.

  KernelCache kernel_cache;
  MemoryCounters memory;
  std::atomic<std::int64_t> launches = 0;
  /// Numbers the launches of all streams and captures, so one stamp on an allocation serves all.
  std::atomic<std::int64_t> launch_serial = 0;
  /// Adopted buffers may alias one another, so they share one `Allocation::last_write`.
  std::atomic<std::int64_t> last_adopted_write = 0;
  std::optional<Stream> default_stream;

 private:
  struct Retired {
    std::shared_ptr<void> resource;
    std::vector<std::unique_ptr<DriverEvent>> events;
  };

  std::mutex mutex_;
  std::vector<std::weak_ptr<StreamState>> streams_;
  std::exception_ptr kept_fault_;
  std::deque<Retired> retired_;
  std::atomic<bool> any_retired_ = false;
};

struct EventState {
  explicit EventState(DeviceState& device) : device(device) {}

  DeviceState& device;
  std::unique_ptr<DriverEvent> event;
  PendingLogs logs;  ///< Of the work before it.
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
