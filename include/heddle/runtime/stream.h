#pragma once

#include <cstdint>
#include <memory>

#include <heddle/runtime/buffer.h>

namespace heddle {

namespace runtime {
struct EventState;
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

/// A queue of work that runs in order. A fault on the device is thrown by the next wait.
class Stream {
 public:
  /// A new stream, which runs independently of the device's others.
  explicit Stream(const Device& device);

  Device device() const;

  /// Uninitialised memory, ready for work on this stream. Throws `OutOfMemoryError`.
  AnyBuffer allocate(DType dtype, std::int64_t count) const;

  /// Queues a copy of `destination.bytes()` host bytes, which may be changed once this returns.
  void write(const AnyBuffer& destination, const void* source) const;
  /// Copies to the host after the work queued so far, and waits for that.
  void read(void* destination, const AnyBuffer& source) const;
  /// Queues a copy between buffers of this device that have one type and size and do not overlap.
  void copy(const AnyBuffer& destination, const AnyBuffer& source) const;
  /// Queues setting every byte to zero.
  void zero(const AnyBuffer& destination) const;

  Event record() const;
  /// Makes later work on this stream wait for `event`.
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
