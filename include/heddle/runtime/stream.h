#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <heddle/runtime/buffer.h>

namespace heddle {

namespace runtime {
struct EventState;
struct ReadbackState;
struct StreamState;
}  // namespace runtime

/// A point in a stream's work.
class Event {
 public:
  /// Whether the work before it has ended.
  bool done() const;
  void wait() const;
  /// Waits for both events, and gives the device's time from `start` to this one.
  double seconds_since(const Event& start) const;

 private:
  friend struct runtime::Access;
  Event() = default;
  std::shared_ptr<runtime::EventState> state_;
};

/// Copies of some buffers, on their way to the host.
class Readback {
 public:
  /// How many buffers it has.
  std::size_t size() const;
  bool done() const;
  void wait() const;

  /// Waits, and gives one buffer's bytes. They stay valid while a handle to this lives.
  std::span<const std::byte> bytes(std::size_t index = 0) const;
  /// Waits, and gives one buffer's values. Throws `ValueError` unless it holds `T`.
  template <Element T>
  std::vector<T> get(std::size_t index = 0) const {
    const std::span<const std::byte> all = bytes_of(index, dtype_of<T>);
    const auto* first = reinterpret_cast<const T*>(all.data());
    const std::size_t count = all.size() / sizeof(T);
    return std::vector<T>(first, first + count);
  }

 private:
  friend class Stream;
  Readback() = default;
  std::span<const std::byte> bytes_of(std::size_t index, DType dtype) const;
  std::shared_ptr<const runtime::ReadbackState> state_;
};

/// A queue of work that runs in order. A fault on the device is thrown by the next wait.
class Stream {
 public:
  /// A new stream, which runs independently of the device's others. Where streams compete, the
  /// lowest `priority` goes first, as in CUDA and PyTorch; a device takes the nearest that it has.
  explicit Stream(const Device& device, int priority = 0);

  Device device() const;
  /// As it was asked for; 0 for an adopted stream.
  int priority() const;

  /// Uninitialised memory, ready for work on this stream. Throws `OutOfMemoryError`.
  AnyBuffer allocate(DType dtype, std::int64_t count) const;

  /// Queues a copy of `destination.bytes()` host bytes, which may be changed once this returns.
  void write(const AnyBuffer& destination, const void* source) const;
  /// Copies to the host after the work queued so far, and waits for that.
  void read(void* destination, const AnyBuffer& source) const;
  /// Queues copies to the host, which see the work queued so far and none that comes later.
  Readback read_async(const std::vector<AnyBuffer>& sources) const;
  Readback read_async(const AnyBuffer& source) const { return read_async(std::vector{source}); }
  /// Queues a copy between buffers of this device that have one type and size and do not overlap.
  void copy(const AnyBuffer& destination, const AnyBuffer& source) const;
  /// Queues setting every byte to zero.
  void zero(const AnyBuffer& destination) const;

  Event record() const;
  /// Makes later work on this stream wait for `event`. For another device's, the host waits.
  void wait(const Event& event) const;
  void synchronize() const;

  /// The back end's own handle (a `CUstream`), for other frameworks; null where it has none.
  void* native_handle() const;

  friend bool operator==(const Stream&, const Stream&) = default;

 private:
  friend struct runtime::Access;
  Stream() = default;
  std::shared_ptr<runtime::StreamState> state_;
};

}  // namespace heddle
