// What the layers above use of the runtime beyond its public face.
#pragma once

#include <array>
#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <variant>

#include <heddle/runtime.h>

#include "runtime/driver.h"
#include "runtime/instrument.h"

namespace heddle::runtime {

/// A kernel compiled for one device. It stays loaded while queued work or a graph uses it.
struct Program;

/// Brings an optimised kernel to the form that a driver takes, and gives its sites if it then
/// writes to a log. Throws `UnsupportedError` for what the target lacks.
std::optional<std::vector<Site>> prepare(ir::Kernel& kernel, const Target& target,
                                         bool driver_checks_bounds = false);

/// Prepares and compiles an optimised kernel.
std::shared_ptr<const Program> compile(const Device& device, ir::Kernel kernel);

/// A tensor map over `buffer`; the runtime fills in `map.range`.
struct MappedBuffer {
  AnyBuffer buffer;
  TensorMap map;
};
using LaunchArgument = std::variant<ScalarBits, AnyBuffer, MappedBuffer>;

/// Queues the program, after the stream's flush hook. The arguments match its parameters in kind
/// and dtype; an undefined buffer is an empty one. An empty grid does nothing.
///
/// Throws `ValueError` for a buffer of another device, or for a grid or shared memory past the
/// device's limits. A kernel with `await_previous` overlaps earlier kernels only when none of them
/// can still be writing what it reads early.
void launch(const Stream& stream, const std::shared_ptr<const Program>& program,
            std::array<std::int64_t, 3> blocks, std::int64_t dynamic_shared_bytes,
            std::span<const LaunchArgument> arguments);

/// Sets the one function that runs before the stream's launches, copies, events and waits, and at
/// both ends of a capture. It may use the stream, and is not called again from inside itself.
/// The allocator never calls it.
void set_flush_hook(const Stream& stream, std::function<void()> hook);

/// Whether this thread is capturing the stream.
bool is_capturing(const Stream& stream);
/// Whether it is capturing another stream of the same device instead.
bool is_capturing_another(const Stream& stream);
bool is_captured_by_another_thread(const Stream& stream);
/// What work gets that meets another thread's capture. None of it has been queued.
class StreamCaptured : public ValueError {
 public:
  using ValueError::ValueError;
};
/// Throws `ValueError` where the stream is being captured, and not by the running code.
void require_usable(const Stream& stream, const char* operation);
/// Whether this thread is capturing any stream.
bool is_capturing_any();

/// What the layers above know of a capture.
struct CaptureFate {
  std::atomic<bool> replayed = false;
  std::atomic<bool> dropped = false;  ///< The capture failed, or its graph is gone.
  /// Set it, on the capturing thread, to make the capture fail even if its function returns.
  std::exception_ptr failure;
};
/// Null unless this thread is capturing the stream.
std::shared_ptr<CaptureFate> capture_fate(const Stream& stream);

/// What a layer above requires of each replay of a graph.
struct ReplayCheck {
  virtual ~ReplayCheck() = default;
  /// Throws to refuse the replay. `others` are the other captures that would replay with this one.
  virtual void require(std::span<const CaptureFate* const> others) const = 0;
};
/// That of the stream's capture, which this thread is making. It is null until it is set.
std::unique_ptr<ReplayCheck>& replay_check(const Stream& stream);

/// For work that reaches the stream by another way: orders it as a launch on the buffer would be.
void note_use(const Stream& stream, const AnyBuffer& buffer);

/// Copies between buffers of one size on two devices: after the work queued on the source, and in
/// order on the stream of the destination's device. The source may change once this returns.
void transfer(const AnyBuffer& destination, const AnyBuffer& source);

/// `AnyBuffer::address`, for a caller that will not adopt it.
void* address_of(const AnyBuffer& buffer);

/// Whether the buffer starts at a multiple of `bytes`.
bool is_aligned(const AnyBuffer& buffer, int bytes);

}  // namespace heddle::runtime
