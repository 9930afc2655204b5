#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <heddle/ir/target.h>
#include <heddle/runtime/stream.h>

namespace heddle {

class MemoryGuard;
namespace runtime {
struct DeviceState;
}

/// Counts since the device was opened.
struct KernelStats {
  std::int64_t compiled = 0;   ///< Kernels that went through a compiler.
  std::int64_t from_disk = 0;  ///< Kernels found in the cache on disk instead.
  std::int64_t launches = 0;   ///< Launches queued; a graph's replay counts as one.
};

/// The allocator's books at one instant. They add up:
///
///     reserved = used + cached
///     used = allocated + reservation + overhead
///     allocations = cache_hits + cache_misses
struct MemoryStats {
  std::int64_t reserved_bytes = 0;     ///< Taken from the device.
  std::int64_t cached_bytes = 0;       ///< Free, and kept for reuse.
  std::int64_t used_bytes = 0;         ///< Not free.
  std::int64_t allocated_bytes = 0;    ///< Held by live buffers.
  std::int64_t reservation_bytes = 0;  ///< Held by `MemoryGuard::reserve`.
  /// Padding, graphs' scratch memory, logs, and dropped buffers that other streams still use.
  std::int64_t overhead_bytes = 0;
  std::int64_t peak_allocated_bytes = 0;
  std::int64_t peak_reserved_bytes = 0;
  std::int64_t budget_bytes = 0;
  std::int64_t pinned_bytes = 0;  ///< Host memory kept for transfers, outside the budget.

  std::int64_t allocations = 0;
  std::int64_t frees = 0;
  std::int64_t cache_hits = 0;
  std::int64_t cache_misses = 0;  ///< Allocations that took new memory from the device.
  std::int64_t shortages = 0;     ///< Requests that did not fit even with the cache dropped.
  std::int64_t failures = 0;      ///< Those of them that the policy did not save.
};

/// A device's memory as its system sees it, other processes' use included.
struct MemoryInfo {
  /// Both sizes are this where the device does not tell them.
  static constexpr std::int64_t kUnknown = INT64_MAX;

  std::int64_t total_bytes = 0;
  std::int64_t free_bytes = 0;
};

/// A processor with its memory. It stays open until the process ends.
class Device {
 public:
  /// Opens "cpu", "cuda:0" or "check:0"; the ordinal may be left out. Throws `DeviceError` with the
  /// reason where the device is absent.
  explicit Device(std::string_view name);

  /// The device that `HEDDLE_DEVICE` names, else the fastest kind that works here.
  static Device best();

  /// Such as "cuda:0".
  const std::string& name() const;
  /// The hardware's own name and size.
  const std::string& description() const;
  const Target& target() const;

  /// The stream that tensors and uploads use.
  Stream stream() const;
  /// Waits for all of this device's streams.
  void synchronize() const;

  template <Element T>
  Buffer<T> allocate(std::int64_t count) const {
    return Buffer<T>(stream().allocate(dtype_of<T>, count));
  }

  /// A copy of `values`, ready for work on any stream.
  template <Element T>
  Buffer<T> upload(const std::vector<T>& values) const {
    if constexpr (std::is_same_v<T, bool>) {
      const std::vector<std::uint8_t> bytes(values.begin(), values.end());
      return Buffer<T>(upload(bytes).reinterpret(DType::boolean));
    } else {
      return Buffer<T>(
          upload(dtype_of<T>, values.data(), static_cast<std::int64_t>(values.size())));
    }
  }
  AnyBuffer upload(DType dtype, const void* values, std::int64_t count) const;

  /// Wraps memory on this device that something else allocated. `owner` is released once the last
  /// handle is gone and the work queued on the memory has ended.
  AnyBuffer adopt(DType dtype, void* address, std::int64_t count,
                  std::shared_ptr<void> owner) const;

  /// Wraps another framework's stream (a `CUstream`), so that its work and Heddle's run in one
  /// order. `owner` is released with the last handle. Throws `UnsupportedError` on a back end that
  /// has no streams of its own.
  Stream adopt_stream(void* native_handle, std::shared_ptr<void> owner = nullptr) const;

  KernelStats kernel_stats() const;
  MemoryStats memory_stats() const;
  MemoryInfo memory_info() const;
  MemoryGuard memory_guard() const;
  /// Lowers the peaks to what is held now.
  void reset_peak() const;
  /// Runs queued tensor calls, and gives the blocks kept for reuse back to the device.
  void empty_cache() const;

  friend bool operator==(const Device&, const Device&) = default;

 private:
  friend struct runtime::Access;
  Device() = default;
  runtime::DeviceState* state_ = nullptr;
};

/// What one back end found.
struct BackendReport {
  std::string name;
  std::vector<Device> devices;
  std::string problem;  ///< Why there is no device, where there is none.
};

/// Looks for devices of every back end, the fastest kind first.
std::vector<BackendReport> find_devices();

}  // namespace heddle
