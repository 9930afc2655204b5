// The host's side of `print`, `assert_` and bounds checks.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "runtime/driver.h"
#include "runtime/instrument.h"

namespace heddle::runtime {

struct StreamState;

/// What it takes to read a kernel's records.
struct LogFormat {
  std::string kernel;
  std::vector<Site> sites;
};

/// The memory that the instrumented kernels of one stream, or of one graph, write to.
class Log {
 public:
  /// A graph's log is `lasting`: its launches can run again after a report.
  Log(StreamState& stream, bool lasting);

  /// Hold this from before the next two functions until their work is queued, with no stream
  /// locked.
  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
  /// Adds the log and the launch's tag to its arguments.
  void enroll(std::shared_ptr<const LogFormat> format, std::vector<Argument>& arguments);
  /// Notes that work which may write the log is being queued on `stream`.
  void expect(StreamState& stream);

  /// Waits for that work, writes what it printed to standard output, empties the log, and throws
  /// `KernelError` if a kernel was at fault.
  void report();

 private:
  struct Entry {
    std::shared_ptr<const LogFormat> format;
    std::vector<std::uint64_t> addresses;  ///< For each parameter.
  };

  Range words(std::int64_t first, std::int64_t count) const;
  void clear(StreamState& stream) const;

  const bool lasting_;
  std::unique_ptr<DriverMemory> memory_;
  std::mutex mutex_;
  std::vector<Entry> launches_;  // By tag.
  std::weak_ptr<StreamState> writer_;
};

/// Logs that queued work may have written.
class PendingLogs {
 public:
  void add(const std::shared_ptr<Log>& log);
  void add(const PendingLogs& other);
  /// Reports them in turn. Those after one that throws stay for the next time.
  void report();

 private:
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Log>> logs_;
};

}  // namespace heddle::runtime
