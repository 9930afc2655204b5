#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <unordered_set>
#include <vector>

#include "runtime/memory/allocation.h"
#include "runtime/program.h"

namespace heddle::runtime {

/// Commands, and all that they need in order to run later.
struct Recording {
  std::vector<Command> commands;
  std::shared_ptr<Pool> pool;  ///< Serves the allocations made while recording.
  /// Those allocations, held weakly so that the recording can reuse what is freed.
  std::vector<std::weak_ptr<Allocation>> scratch;
  std::unordered_set<std::shared_ptr<Allocation>> memory;  ///< All other memory in use.
  std::unordered_set<std::shared_ptr<const Program>> programs;
  std::shared_ptr<Log> log;                        ///< Where a launch needs one.
  std::vector<std::shared_ptr<GraphState>> inner;  ///< The graphs within it, however deep.
  std::shared_ptr<CaptureFate> fate = std::make_shared<CaptureFate>();
  std::unique_ptr<ReplayCheck> check;
  std::set<int> kernels;  ///< The launches' labels.
};

/// Outlives the stream's handles for as long as allocations name it. A thread locks one stream at a
/// time, and runs no hook and drops no allocation or program meanwhile.
struct StreamState : std::enable_shared_from_this<StreamState> {
  StreamState(DeviceState& device, std::unique_ptr<DriverStream> native, int number, int priority,
              bool foreign);

  /// Waits for the queued work and frees the driver's stream, when the last handle is gone.
  void close() noexcept;
  bool closed() const { return closed_; }
  /// Among the device's streams, whose own is 0.
  int number() const { return number_; }

  void set_hook(std::function<void()> hook);
  bool has_hook();
  /// Runs the flush hook, unless this thread is in it or another is capturing the stream.
  void flush();
  /// Refuses work that is no part of the stream's capture.
  void require_usable(const char* operation) const;
  /// The first step of each operation: that, and a flush.
  void begin(const char* operation);

  /// Null unless this thread is capturing the stream.
  Recording* capture() const {
    return capturer_.load() == std::this_thread::get_id() ? recording_ : nullptr;
  }
  /// The same, but null in a memory hook or listener that has interrupted the capture.
  Recording* own_capture() const;
  /// False for a `capture_aside`.
  bool captured_by_another_thread() const;
  void begin_capture(Recording& recording);
  void end_capture();
  /// Calls `capture`, whose capture of this stream leaves it open to other threads.
  void run_aside(const std::function<void()>& capture);
  void require_no_capture(const char* operation) const;
  /// `begin` for a copy to the host, which no capture on the device allows.
  void begin_read(const char* operation);

  /// Checks the buffer's device, and keeps its memory for the command about to be submitted.
  Range use(const char* operation, const AnyBuffer& buffer);

  /// Queues or records a copy or a fill.
  void submit(const Command& command);
  /// Queues or records a launch. `may_overlap` gets the serial of the earliest launch that may
  /// still be running when this one starts; `stamp` gets this one's.
  template <class MayOverlap, class Stamp>
  void submit_launch(Command& command, MayOverlap may_overlap, Stamp stamp) {
    locked([&] {
      const std::int64_t serial = ++device.launch_serial;
      std::int64_t& start = own_chain();
      const bool overlap = start != kNoChain && may_overlap(start);
      std::get<Launch>(command).overlap_previous = overlap;
      stamp(serial);
      if (dispatch(command)) ++device.launches;
      if (!overlap) start = serial;
    });
  }
  /// Keeps the next launch from overlapping the one before.
  void break_chain();
  void* native_handle() const { return native_->native_handle(); }

  // The rest concern the work really queued, whether or not the stream is being captured.

  /// `source` is free to change on return.
  void write(Range destination, const void* source);
  /// Copies to the host after the queued work; false if the stream is closed.
  bool read(void* destination, Range source);
  /// The same with no wait, to pinned memory.
  void queue_read(void* destination, Range source);
  /// False where the driver has no direct way.
  bool copy_from_peer(Range destination, Driver& peer, Range source);
  void zero(Range destination);
  /// `native` is the driver's form of the recording, if it has one.
  void replay(const Recording& recording, DriverGraph* native);
  /// An event after the queued work.
  std::unique_ptr<DriverEvent> mark();
  void wait(DriverEvent& event);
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
  /// Says that the work queued so far has a replay of a graph from the device's own stream. Work
  /// there that uses the graph's memory then waits for it.
  void note_replay_from_own_stream() { raise_to(replayed_until_, queued_); }
  /// Frees the pool's unused segments.
  void trim();
  void release_staging();
  /// The labels of the kernels that are not known to have ended, the earliest first.
  std::vector<int> unfinished_kernels();

  /// How many pieces of work have been queued.
  std::int64_t queued() const { return queued_; }
  bool has_finished(std::int64_t count) const { return finished_ >= count; }
  void note_finished(std::int64_t count) { raise_to(finished_, count); }

  DeviceState& device;
  const int priority;
  const std::shared_ptr<Pool> pool;
  PendingLogs pending_logs;

 private:
  static constexpr std::int64_t kNoChain = 0;

  template <class Action>
  std::invoke_result_t<Action> locked(Action action) {
    return device.naming_faults([&] {
      const std::lock_guard lock(mutex_);
      return action();
    });
  }

  // These need the lock.

  std::int64_t& own_chain() { return capture() != nullptr ? recorded_chain_start_ : chain_start_; }
  /// Whether the command was queued, rather than recorded.
  bool dispatch(const Command& command);
  void execute(const Command& command);
  /// Counts, names and times the work that `action` queues.
  template <class Action>
  void queue(int label, Action action);
  void note_launch(int label);
  void finish();

  void follow_replays(Allocation& allocation);
  /// Calls `action` with the lock, and waits for the queued work without it, so that other threads
  /// can queue more. False if the stream is closed.
  template <class Action>
  bool await_unlocked(Action action);

  const int number_;
  const bool foreign_;  // Then there may be work between any two commands that is not ours.
  std::mutex mutex_;
  std::unique_ptr<DriverStream> native_;
  Staging staging_;
  std::vector<std::int64_t> last_queued_;  // By label: the count of work at its latest launch.
  std::atomic<bool> closed_ = false;
  std::atomic<std::int64_t> queued_ = 0;
  std::atomic<std::int64_t> finished_ = 0;
  std::atomic<std::int64_t> replayed_until_ = 0;
  std::atomic<std::int64_t> followed_until_ = 0;  // By the device's own stream.
  // The serial of the latest launch without overlap, if only launches have come since.
  std::int64_t chain_start_ = kNoChain;
  std::int64_t recorded_chain_start_ = kNoChain;
  std::atomic<std::thread::id> capturer_;
  std::atomic<std::thread::id> sole_user_;  // The capturer, unless its capture is aside.
  // Held while a capture begins, and throughout one that is aside.
  std::recursive_mutex aside_mutex_;
  bool is_aside_ = false;
  Recording* recording_ = nullptr;
  int capture_depth_ = 0;  // The capturing thread's `callback_depth`.

  std::shared_ptr<Log> log_;

  std::mutex hook_mutex_;
  std::shared_ptr<const std::function<void()>> hook_;
};

bool thread_is_capturing();
/// Whether the running code is capturing another stream of this one's device.
bool captures_another_stream(const StreamState& stream);

}  // namespace heddle::runtime
