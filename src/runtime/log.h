// The host's side of `print`, `assert_` and bounds checks.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/driver.h"
#include "runtime/instrument.h"

namespace heddle::runtime {

struct DeviceState;
struct Lease;
struct StreamState;

/// What it takes to read a kernel's records.
struct LogFormat {
  std::string kernel;
  std::vector<Site> sites;
};

/// The memory that the instrumented kernels of one stream, or of one graph, write to.
class Log : public std::enable_shared_from_this<Log> {
 public:
  /// A graph's log is `lasting`: its launches can run again after a report.
  Log(StreamState& stream, bool lasting);

  /// Calls `queue`, which queues work on `stream` that writes the log. Call it with no stream
  /// locked.
  void use(StreamState& stream, const std::function<void()>& queue);
  /// Adds the log and the launch's tag to its arguments: within `use`, or while recording a graph.
  void enroll(std::shared_ptr<const LogFormat> format, std::vector<Argument>& arguments);
  /// Makes a launch that was enrolled in `other`, if it was, write this log instead.
  void take_over(const Log& other, std::vector<Argument>& arguments);

  /// Waits for the work, writes what it printed to standard output, and empties the log.
  void drain();
  /// Drains, and then throws `KernelError` if a kernel has been at fault since the last report.
  /// Where another thread queued that kernel, its next wait throws too.
  void report();

 private:
  struct Entry {
    std::shared_ptr<const LogFormat> format;
    std::vector<std::uint64_t> addresses;  ///< For each parameter.
    std::uint64_t thread;
  };

  Range words(std::int64_t first, std::int64_t count) const;
  void clear(StreamState& stream) const;
  std::string read_lines(StreamState& stream, std::span<const Entry> launches,
                         std::uint64_t printed) const;

  DeviceState& device_;
  const bool lasting_;
  std::shared_ptr<Lease> memory_;
  std::mutex mutex_;
  std::vector<Entry> launches_;  // By tag.
  std::weak_ptr<StreamState> writer_;
  std::uint64_t latest_thread_ = 0;
  std::exception_ptr fault_;
  std::uint64_t faulty_thread_ = 0;
};

/// Logs that queued work may have written.
class PendingLogs {
 public:
  void add(const std::shared_ptr<Log>& log);
  void add(const PendingLogs& other);
  void drain_all_but(const Log& log);
  /// Reports them in turn. Those after one that throws stay for the next time.
  void report();

 private:
  std::vector<std::shared_ptr<Log>> list() const;

  std::mutex reporting_;  // A wait must not return while another is finding its fault.
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Log>> logs_;
};

}  // namespace heddle::runtime
