#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <heddle/runtime/device.h>

namespace heddle {

namespace runtime {
class Guard;
struct ReservationState;
}  // namespace runtime

/// By the share of the budget that is not used.
enum class MemoryPressure : std::uint8_t {
  none,      ///< Above 30%.
  low,       ///< Above 10%.
  medium,    ///< Above 5%.
  high,      ///< Above nothing.
  critical,  ///< Nothing.
};

/// What happens to a request that does not fit even after the cached blocks have been dropped.
/// Each way ends in `OutOfMemoryError` unless it has made room.
class OutOfMemoryPolicy {
 public:
  /// The default.
  static OutOfMemoryPolicy fail();
  /// Runs the guard's hooks one by one, and tries again after each.
  static OutOfMemoryPolicy run_hooks();
  /// Tries again as other threads and processes free memory or the budget grows.
  static OutOfMemoryPolicy wait(double timeout_seconds);
  /// Calls `save` with the error, and then throws that.
  static OutOfMemoryPolicy checkpoint(std::function<void(const OutOfMemoryError&)> save);

 private:
  friend class runtime::Guard;
  OutOfMemoryPolicy() = default;

  bool runs_hooks_ = false;
  double timeout_seconds_ = 0;
  std::function<void(const OutOfMemoryError&)> save_;
};

/// A way to free memory, for `OutOfMemoryPolicy::run_hooks`.
struct MemoryHook {
  std::string name;
  /// Runs on the thread that ran out, which may be several at once. If it runs out itself, the
  /// next hook has a turn; whatever else it throws reaches the allocation's caller.
  std::function<void(std::int64_t shortfall_bytes)> release;
  /// The lowest goes first.
  int priority = 0;
  /// What it would free. Within one priority the smallest that covers the shortfall goes first,
  /// else the largest.
  std::int64_t estimate_bytes = 0;
  /// What it needs while it runs. It is put off until other hooks have freed that much.
  std::int64_t overhead_bytes = 0;
};

/// Memory that neither other processes nor this one's buffers can have.
class MemoryReservation {
 public:
  /// 0 once released.
  std::int64_t bytes() const;
  /// Gives it back to the device, as dropping the last handle does.
  void release() const;

 private:
  friend class MemoryGuard;
  MemoryReservation() = default;
  std::shared_ptr<runtime::ReservationState> state_;
};

/// One device's budget, and what happens at its edge. `Device::memory_guard()` gives it.
///
/// Hooks, listeners and the checkpoint callback run with no lock of the runtime held, and may use
/// the guard and the device. An allocation of theirs that does not fit fails at once.
class MemoryGuard {
 public:
  using Listener = std::function<void(MemoryPressure before, MemoryPressure now)>;

  /// The most that Heddle takes from the device; by default all its memory, which `std::nullopt`
  /// restores. Buffers that are over a lowered budget stay, and new ones do not fit.
  void set_budget(std::optional<std::int64_t> bytes) const;
  std::int64_t budget() const;

  /// Takes memory from the device now, within the budget. Throws `OutOfMemoryError`.
  [[nodiscard]] MemoryReservation reserve(std::int64_t bytes) const;

  void set_policy(OutOfMemoryPolicy policy) const;

  /// Throws `ValueError` for a name that is taken.
  void add_hook(MemoryHook hook) const;
  /// Whether there was one. A call that has begun on another thread goes on.
  bool remove_hook(std::string_view name) const;
  std::vector<std::string> hook_names() const;

  MemoryPressure pressure() const;
  /// Listeners hear every change, in order and one at a time, on a thread that allocates or frees.
  /// What one throws is thrown by the device's next wait. Throws `ValueError` for a name that is
  /// taken.
  void add_listener(std::string name, Listener listener) const;
  bool remove_listener(std::string_view name) const;

 private:
  friend class Device;
  explicit MemoryGuard(runtime::DeviceState& device) : device_(&device) {}
  runtime::DeviceState* device_;
};

struct WatchdogOptions {
  /// Memory is low once the device has less than this free, which must be set...
  std::int64_t low_bytes = 0;
  /// ...and until it has this much again; by default `low_bytes`.
  std::optional<std::int64_t> resume_bytes;
  /// The time between samples.
  double interval_seconds = 0.1;
};

/// Samples a device's free memory on a thread of its own, so that a loop can pause between steps
/// while other processes have taken too much. It stops with the last handle.
class MemoryWatchdog {
 public:
  MemoryWatchdog(const Device& device, const WatchdogOptions& options);

  /// At the latest sample.
  bool is_low() const;
  std::int64_t free_bytes() const;
  /// The least of all samples.
  std::int64_t least_free_bytes() const;

  /// Returns at once unless memory is low. Then it drops the device's cached blocks, and waits
  /// until memory is no longer low; false if the time ran out first.
  bool pause_while_low(std::optional<double> timeout_seconds = std::nullopt) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace heddle
