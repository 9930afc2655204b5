// Letting Ctrl-C or SIGTERM end a piece of work, and not the process.
#pragma once

#include <csignal>
#include <utility>
#include <vector>

namespace heddle::cli {

/// Catches each signal once while it lives, so a second ends the process. Only one may live.
/// SIGHUP is caught each time, as both a terminal and its shell send it, and never under `nohup`.
class StopSignals {
 public:
  explicit StopSignals(const std::vector<int>& numbers);
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  bool caught() const;

 private:
  std::vector<std::pair<int, struct sigaction>> earlier_;
};

}  // namespace heddle::cli
