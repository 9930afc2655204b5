// The guard's public face, which checks arguments, and reservations.
#include "base/fail.h"
#include "runtime/memory/allocation.h"

namespace heddle {

struct runtime::ReservationState : Resource {
  explicit ReservationState(DeviceState& device) : device(device) {}
  ~ReservationState() override { release(); }

  void release() {
    {
      const std::lock_guard lock(mutex);
      if (!segment) return;
      device.memory.change_reservation(-bytes.exchange(0));
      segment.reset();
    }
    device.guard.tell_listeners();
  }

  DeviceState& device;
  std::mutex mutex;
  std::shared_ptr<Segment> segment;
  std::atomic<std::int64_t> bytes = 0;
};

std::int64_t MemoryReservation::bytes() const { return state_->bytes; }
void MemoryReservation::release() const { state_->release(); }

OutOfMemoryPolicy OutOfMemoryPolicy::fail() { return {}; }

OutOfMemoryPolicy OutOfMemoryPolicy::run_hooks() {
  OutOfMemoryPolicy policy;
  policy.runs_hooks_ = true;
  return policy;
}

OutOfMemoryPolicy OutOfMemoryPolicy::wait(double timeout_seconds) {
  HEDDLE_REQUIRE(timeout_seconds >= 0, "wait: the time-out is {} seconds; give 0 or more",
                 timeout_seconds);
  OutOfMemoryPolicy policy;
  policy.timeout_seconds_ = timeout_seconds;
  return policy;
}

OutOfMemoryPolicy OutOfMemoryPolicy::checkpoint(std::function<void(const OutOfMemoryError&)> save) {
  HEDDLE_REQUIRE(save != nullptr, "checkpoint: the callback is empty");
  OutOfMemoryPolicy policy;
  policy.save_ = std::move(save);
  return policy;
}

void MemoryGuard::set_budget(std::optional<std::int64_t> bytes) const {
  HEDDLE_REQUIRE(bytes.value_or(0) >= 0, "set_budget: {} bytes is negative", *bytes);
  device_->memory.set_budget(bytes ? *bytes : device_->memory_info().total_bytes);
  if (device_->memory.stats().reserved_bytes > budget()) device_->empty_cache();
  device_->guard.tell_listeners();
}

std::int64_t MemoryGuard::budget() const { return device_->memory.budget(); }

MemoryReservation MemoryGuard::reserve(std::int64_t bytes) const {
  runtime::DeviceState& device = *device_;
  runtime::Driver& driver = *device.driver;
  MemoryReservation reservation;
  reservation.state_ = std::make_shared<runtime::ReservationState>(device);
  if (runtime::checked_bytes(device, "reserve", DType::u8, bytes) == 0) return reservation;

  device.flush();
  // First, as a stream takes memory too.
  const auto stream = device.making_room([&] { return driver.create_stream(0); });
  std::shared_ptr<runtime::Segment>& segment = reservation.state_->segment;
  const auto attempt = [&] {
    // A host grants more than it has, and would end the process when that is written.
    if (bytes > driver.memory_info().free_bytes) return false;
    segment = runtime::Segment::make(driver, device.memory, /*pinned=*/false, bytes, bytes);
    return segment != nullptr;
  };
  device.naming_faults([&] {
    if (!attempt()) device.guard.recover("reserve", bytes, attempt);
    segment->used_to_the_end = true;
    device.memory.change_reservation(reservation.state_->bytes = bytes);
    // A host's memory is not really taken until it is written.
    driver.submit(*stream, runtime::Zero{segment->range()});
    driver.synchronize(*stream);
  });
  device.guard.tell_listeners();
  return reservation;
}

void MemoryGuard::set_policy(OutOfMemoryPolicy policy) const {
  device_->guard.set_policy(std::move(policy));
}

void MemoryGuard::add_hook(MemoryHook hook) const {
  HEDDLE_REQUIRE(!hook.name.empty() && hook.release,
                 "add_hook: a hook needs a name and a function");
  HEDDLE_REQUIRE(hook.estimate_bytes >= 0 && hook.overhead_bytes >= 0,
                 "add_hook: {:?} has an estimate of {} bytes and an overhead of {}; give 0 or more",
                 hook.name, hook.estimate_bytes, hook.overhead_bytes);
  device_->guard.add_hook(std::move(hook));
}

bool MemoryGuard::remove_hook(std::string_view name) const {
  return device_->guard.remove_hook(name);
}

std::vector<std::string> MemoryGuard::hook_names() const { return device_->guard.hook_names(); }

MemoryPressure MemoryGuard::pressure() const { return device_->memory.pressure(); }

void MemoryGuard::add_listener(std::string name, Listener listener) const {
  HEDDLE_REQUIRE(!name.empty() && listener, "add_listener: a listener needs a name and a function");
  device_->guard.add_listener(std::move(name), std::move(listener));
}

bool MemoryGuard::remove_listener(std::string_view name) const {
  return device_->guard.remove_listener(name);
}

}  // namespace heddle
