#pragma once

#include <mutex>
#include <vector>

#include "runtime/callbacks.h"
#include "tensor/fuser/plan.h"

namespace heddle::tensors {

/// The calls on one stream that have not run. It is that stream's flush hook, lives until the
/// process ends, and may be used from several threads.
///
/// A memory hook can enter it again in the middle of a flush. The hook's own calls then run at
/// once, ahead of the interrupted ones, and are refused where that would change a result.
class Queue {
 public:
  /// The queue of the device's own stream.
  static Queue& of(const Device& device);

  const Stream& stream() const { return stream_; }
  Device device() const { return stream_.device(); }

  /// Takes a record whose arguments have been checked. It runs at once where its storage is
  /// exposed or fusion is off.
  void submit(Record record);
  /// Runs the queue and then the record, for a library call that checks its own arguments.
  void run(Record record);

  /// Runs every record. Where one fails, what depends on it is marked as lost, the others still
  /// run, and the first error is thrown.
  void flush();

  /// Runs the queue, and gives the region's memory. Throws where its content was lost.
  View memory_to_read(const Region& region);
  /// The same, for a caller that is about to set every element of the region.
  View memory_to_overwrite(const Region& region);

 private:
  /// Groups that are being run.
  class Turn;

  class Lock {
   public:
    explicit Lock(Queue& queue) : lock_(queue.mutex_) {}

   private:
    runtime::QuietListeners quiet_;
    std::scoped_lock<std::recursive_mutex> lock_;
  };

  explicit Queue(Stream stream) : stream_(std::move(stream)) {}

  void require_stream(const char* operation) const;
  void require_stream_for_call(const char* operation) const;
  bool interrupted() const;
  void require_no_conflict(const char* operation, const Region& region, bool writes) const;
  void require_no_conflict(const Record& record) const;
  void run_all(std::vector<Record> records);

  const Stream stream_;
  // Recursive, since each launch of a flush calls the hook again.
  std::recursive_mutex mutex_;
  const Turn* turn_ = nullptr;  // The innermost.
  // A capture can begin just after another thread has queued a call, which must stay out of it.
  std::vector<Record> eager_;
  std::vector<Record> captured_;
};

}  // namespace heddle::tensors
