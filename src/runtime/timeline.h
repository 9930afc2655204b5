#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/driver.h"

namespace heddle::runtime {

/// The timed work of a device's streams, while a profiler is on. Thread-safe.
class Timeline {
 public:
  struct Span {
    int label;
    int stream;
    double start;
    double seconds;
  };

  /// `origin` is done.
  Timeline(Driver& driver, std::unique_ptr<DriverEvent> origin)
      : driver_(driver), origin_(std::move(origin)) {}

  void add(int label, int stream, std::unique_ptr<DriverEvent> start,
           std::unique_ptr<DriverEvent> end);
  /// Waits for all that has been added.
  std::vector<Span> finish();

 private:
  struct Pending {
    int label;
    int stream;
    std::unique_ptr<DriverEvent> start;
    std::unique_ptr<DriverEvent> end;
  };

  void measure_oldest();

  Driver& driver_;
  const std::unique_ptr<DriverEvent> origin_;
  std::mutex mutex_;
  std::deque<Pending> pending_;
  std::vector<Span> spans_;
};

}  // namespace heddle::runtime
