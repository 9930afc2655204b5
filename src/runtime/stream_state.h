#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_set>
#include <vector>

#include "runtime/allocation.h"

namespace heddle::runtime {

/// Commands, and all that they need in order to run later.
struct Recording {
  std::vector<Command> commands;
  std::shared_ptr<Pool> pool;  ///< Serves the allocations made while recording.
  /// Those allocations, held weakly so that the recording can reuse what is freed.
  std::vector<std::weak_ptr<Allocation>> scratch;
  std::unordered_set<std::shared_ptr<Allocation>> memory;  ///< All other memory in use.
  std::unordered_set<std::shared_ptr<const void>> held;    ///< Programs, and inner graphs.
  std::shared_ptr<Log> log;                                ///< Where a launch needs one.
};

/// Outlives the stream's handles for as long as allocations name it. A thread locks one stream at a
/// time, and runs no hook and drops no allocation or program meanwhile.
struct StreamState : std::enable_shared_from_this<StreamState> {
  explicit StreamState(DeviceState& device);

  /// Waits for the queued work and frees the driver's stream, when the last handle is gone.
  void close() noexcept;
  bool closed() const { return closed_; }

  void set_hook(std::function<void()> hook);
  /// Runs the flush hook, unless this thread is in it or another is capturing the stream.
  void flush();
  /// The first step of each operation: flushes, and refuses a stream that another thread captures.
  void begin(const char* operation);

  /// Null unless this thread is capturing the stream.
  Recording* capture() const {
    return capturer_.load() == std::this_thread::get_id() ? recording_ : nullptr;
  }
  bool captured_by_another_thread() const;
  void begin_capture(Recording& recording);
  void end_capture();
  void require_no_capture(const char* operation) const;

  /// Checks the buffer's device, and keeps its memory for the command about to be submitted.
  Range use(const char* operation, const AnyBuffer& buffer);

  /// Queues or records a copy or a fill.
  void submit(const Command& command);
  /// Queues or records a launch. `may_overlap` gets the serial of the earliest launch that may
  /// still be running when this one starts; `stamp` gets this one's.
  template <class MayOverlap, class Stamp>
  void submit_launch(Command& command, MayOverlap may_overlap, Stamp stamp) {
    const std::lock_guard lock(mutex_);
    const std::int64_t serial = ++device.launch_serial;
    const bool overlap = chain_start_ != kNoChain && may_overlap(chain_start_);
    std::get<Launch>(command).overlap_previous = overlap;
    stamp(serial);
    if (dispatch(command)) ++device.launches;
    if (!overlap) chain_start_ = serial;
  }

  /// Calls `action` with the driver's stream, for work that is no command and is never recorded.
  template <class Action>
  void enqueue(Action action) {
    const std::lock_guard lock(mutex_);
    chain_start_ = kNoChain;
    ++queued_;
    action(*native_);
  }
  /// Keeps the next launch from overlapping the one before.
  void break_chain();
  void* native_handle() const { return native_->native_handle(); }

  // The rest concern the work really queued, whether or not the stream is being captured.

  /// Copies to the host after the queued work; false if the stream is closed.
  bool read(void* destination, Range source);
  void synchronize();
  /// Prints what kernels have logged, and throws `KernelError` for a fault among it. It follows
  /// each wait that the user asks for.
  void report();
  /// The log for a launch that is about to be queued or recorded.
  std::shared_ptr<Log> log();
  /// An event after the queued work, or null where that is known to have ended.
  std::unique_ptr<DriverEvent> mark_pending_work();
  /// Makes later work wait for what `other` has queued.
  void follow(StreamState& other);
  /// Frees the pool's unused segments.
  void trim();

  /// How many pieces of work have been queued.
  std::int64_t queued() const { return queued_; }
  bool has_finished(std::int64_t count) const { return finished_ >= count; }

  DeviceState& device;
  const std::shared_ptr<Pool> pool;
  PendingLogs pending_logs;

 private:
  static constexpr std::int64_t kNoChain = 0;

  /// Whether the command was queued, rather than recorded.
  bool dispatch(const Command& command);

  std::mutex mutex_;
  std::unique_ptr<DriverStream> native_;
  std::atomic<bool> closed_ = false;
  std::atomic<std::int64_t> queued_ = 0;
  std::atomic<std::int64_t> finished_ = 0;
  // The serial of the latest launch without overlap, if only launches have come since.
  std::int64_t chain_start_ = kNoChain;
  std::atomic<std::thread::id> capturer_;
  Recording* recording_ = nullptr;

  std::once_flag log_made_;
  std::shared_ptr<Log> log_;

  std::mutex hook_mutex_;
  std::shared_ptr<const std::function<void()>> hook_;
};

}  // namespace heddle::runtime
