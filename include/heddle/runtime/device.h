#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <heddle/ir/target.h>
#include <heddle/runtime/stream.h>

namespace heddle {

namespace runtime {
struct DeviceState;
}

/// Counts since the device was opened.
struct KernelStats {
  std::int64_t compiled = 0;   ///< Kernels that went through a compiler.
  std::int64_t from_disk = 0;  ///< Kernels found in the cache on disk instead.
  std::int64_t launches = 0;   ///< Launches queued; a graph's replay counts as one.
};

struct MemoryStats {
  std::int64_t allocated_bytes = 0;  ///< Held by live buffers.
  std::int64_t reserved_bytes = 0;   ///< Taken from the device: those, and blocks kept for reuse.
  std::int64_t peak_allocated_bytes = 0;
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

  KernelStats kernel_stats() const;
  MemoryStats memory_stats() const;
  /// Gives the blocks kept for reuse back to the device.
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
