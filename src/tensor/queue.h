#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <vector>

#include "runtime/callbacks.h"
#include "tensor/footprint.h"
#include "tensor/outcome.h"

namespace heddle::tensors {

/// The calls on one stream that have not run. It is that stream's flush hook, lives until the
/// process ends, and may be used from several threads.
///
/// A thread runs its own records and those that they depend on. It does so with no lock held, so a
/// compiler or a memory hook holds up only the threads that need the result.
class Queue {
 public:
  /// While one exists, this thread's work on the stream does not run the queue. It is for work that
  /// the queue has put in order already.
  class InOrder {
   public:
    explicit InOrder(const Queue& queue);
    InOrder(const InOrder&) = delete;
    InOrder& operator=(const InOrder&) = delete;
    ~InOrder();

    static bool exists_for(const Queue& queue);

   private:
    runtime::QuietListeners quiet_;
    const Queue& queue_;
    const InOrder* outer_;
  };

  /// The queue of the device's own stream.
  static Queue& of(const Device& device);

  const Stream& stream() const { return stream_; }
  Device device() const { return stream_.device(); }

  /// Takes a record whose arguments have been checked. It runs at once where its storage is
  /// exposed, where fusion is off, and in a memory hook or listener. If this throws, the record
  /// never runs.
  void submit(Record record);
  /// Runs the record at once, after what must come before it. Its failure loses no tensor.
  void run(Record record);

  /// Runs every record. Where one fails, what depends on it is marked as lost, the others still
  /// run, and the first error is thrown.
  void flush();

  /// The region's memory, once no record has still to use it. Throws where it has no values.
  View memory(const Region& region);

  /// Shows the records that have not been planned, oldest first. None is planned meanwhile, so a
  /// result that `look` makes a tensor of is stored. It must not use the queue.
  void inspect(const std::function<void(std::span<const Record>)>& look);

 private:
  /// What a thread has to wait for: whatever conflicts with `footprint`, and more.
  struct Need {
    enum class More : std::uint8_t { nothing, own, all };

    const char* operation = "";
    Footprint footprint;  ///< Of storage that the waiting thread keeps alive.
    More more = More::own;
  };

  /// A group that has been planned. It stays listed until it has been launched.
  struct Task {
    Group group;
    std::uint64_t serial;
    std::uint64_t planner;
    /// Set while a thread runs it: whether that thread is waiting for another task.
    const std::atomic<bool>* runner = nullptr;
  };
  using Tasks = std::list<Task>;

  struct Lane {
    std::vector<Record> records;
    Tasks tasks;  ///< All come before the records.
  };

  explicit Queue(Stream stream) : stream_(std::move(stream)) {}

  Lane& lane();
  void require_stream(const char* operation) const;
  void require_stream_for_call(const char* operation) const;
  void settle(const Need& need);

  // These need the lock, and may give it up for a while.

  using Lock = std::unique_lock<std::mutex>;
  void shorten(Lock& lock);
  bool secure_inputs(Lock& lock, const Record& update);
  bool has_task_for_inputs(const Record& update);
  void settle(Lock& lock, const Need& need);
  void plan_records(Lock& lock, std::vector<bool> chosen, const Footprint& footprint);
  void run_tasks(Lock& lock, const Need& need);
  Tasks::iterator next_task(Lock& lock, const Need& need, std::uint64_t end);
  Outcome run_task(Lock& lock, Tasks::iterator task);

  const Stream stream_;
  std::mutex mutex_;
  std::condition_variable task_ended_;
  std::uint64_t next_serial_ = 0;
  // A capture can begin just after another thread has queued a call, which must stay out of it.
  Lane eager_;
  Lane captured_;
};

}  // namespace heddle::tensors
