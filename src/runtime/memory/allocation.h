#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "runtime/device_state.h"

namespace heddle::runtime {

/// The memory behind a buffer and its slices, and the streams that have used it.
struct Allocation : Resource {
  explicit Allocation(DeviceState& device) : device(device) {}
  ~Allocation() override;

  /// Call before queuing work on this memory, with no stream locked.
  void note_use(StreamState& stream) {
    if (&stream != home.get() && &stream != latest_guest_) add_guest(stream);
  }
  /// The streams that may have work queued on this memory.
  Streams users();

  /// Says that its address is known outside, so that adopted memory may alias it.
  void expose();
  /// The serial of the latest launch that could write it.
  std::atomic<std::int64_t>& last_write() {
    return adopted || exposed_ ? device.last_exposed_write : last_write_;
  }

  DeviceState& device;
  Range range;
  std::shared_ptr<Lease> lease;   ///< For memory from a pool.
  std::shared_ptr<void> adopted;  ///< For foreign memory.
  /// The stream whose pool it came from; null for a graph's memory and foreign memory.
  std::shared_ptr<StreamState> home;
  /// Other streams may touch it once this much of `home`'s work has ended.
  std::int64_t ready_after = 0;
  /// Whether a graph that was captured on the device's own stream has used it on another.
  std::atomic<bool> replayed_elsewhere = false;

 private:
  void add_guest(StreamState& stream);

  std::atomic<std::int64_t> last_write_ = 0;
  std::atomic<bool> exposed_ = false;
  std::mutex mutex_;
  Streams guests_;  // The users other than `home`.
  std::atomic<const StreamState*> latest_guest_ = nullptr;
};

/// The bytes of `count` elements. Throws `ValueError` for a negative count, and `OutOfMemoryError`
/// for one that no device could hold.
std::int64_t checked_bytes(DeviceState& device, const char* operation, DType dtype,
                           std::int64_t count);

/// A block of `pool`, through the device's guard. No stream may be locked.
std::shared_ptr<Lease> take_block(DeviceState& device, Pool& pool, std::int64_t bytes);

/// Takes memory from the stream's own pool, or from `graph_pool` where that is given.
AnyBuffer allocate(StreamState& stream, DType dtype, std::int64_t count,
                   Pool* graph_pool = nullptr);

/// Where the buffer lies, for a driver.
inline Range range_of(const AnyBuffer& buffer) {
  if (buffer.size() == 0) return {};
  const Range& whole = Access::allocation(buffer)->range;
  return {whole.memory, whole.offset + Access::offset(buffer), buffer.bytes()};
}

}  // namespace heddle::runtime
