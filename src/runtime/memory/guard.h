// What happens at the edge of a device's memory: the policy, the hooks and the listeners.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include <heddle/runtime/memory_guard.h>

namespace heddle::runtime {

/// Its lock is never held while users' code runs or is destroyed.
class Guard {
 public:
  /// Whether the request now has its memory.
  using Attempt = std::function<bool()>;

  explicit Guard(DeviceState& device) : device_(device) {}

  /// For a request that did not fit: makes room as the policy says until `attempt` succeeds, or
  /// throws `OutOfMemoryError`. No stream may be locked.
  void recover(const char* operation, std::int64_t bytes, const Attempt& attempt);
  /// The error for a request, with the device's present sizes.
  OutOfMemoryError error(const char* operation, std::int64_t bytes) const;

  void set_policy(OutOfMemoryPolicy policy);
  void add_hook(MemoryHook hook);
  bool remove_hook(std::string_view name);
  std::vector<std::string> hook_names();
  void add_listener(std::string name, MemoryGuard::Listener listener);
  bool remove_listener(std::string_view name);

  /// Call after anything that can change the pressure, with no stream locked.
  void tell_listeners() noexcept;

 private:
  struct Listener {
    std::string name;
    MemoryGuard::Listener call;
  };
  template <class Entry>
  using List = std::vector<std::shared_ptr<const Entry>>;

  template <class Entry>
  List<Entry> copy(const List<Entry>& list);
  template <class Entry>
  bool holds(const List<Entry>& list, const std::shared_ptr<const Entry>& entry);

  /// What could be allocated now, going by the totals.
  std::int64_t room() const;
  bool retry(const Attempt& attempt);
  bool run_hooks(std::int64_t bytes, const Attempt& attempt);
  bool wait(std::chrono::duration<double> timeout, const Attempt& attempt);

  DeviceState& device_;
  std::mutex mutex_;
  std::shared_ptr<const OutOfMemoryPolicy> policy_;  // Null for the default.
  List<MemoryHook> hooks_;
  List<Listener> listeners_;
  std::atomic<bool> telling_ = false;
};

}  // namespace heddle::runtime
