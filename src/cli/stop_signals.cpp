#include "cli/stop_signals.h"

#include <atomic>

namespace heddle::cli {
namespace {

std::atomic<bool> stop_was_asked = false;

}  // namespace

StopSignals::StopSignals(const std::vector<int>& numbers) {
  stop_was_asked = false;
  struct sigaction action{};
  action.sa_handler = [](int) { stop_was_asked = true; };
  for (const int number : numbers) {
    struct sigaction earlier{};
    sigaction(number, nullptr, &earlier);
    if (number == SIGHUP && earlier.sa_handler == SIG_IGN) continue;
    action.sa_flags = SA_RESTART | (number == SIGHUP ? 0 : SA_RESETHAND);
    sigaction(number, &action, nullptr);
    earlier_.emplace_back(number, earlier);
  }
}

StopSignals::~StopSignals() {
  for (const auto& [number, action] : earlier_) sigaction(number, &action, nullptr);
}

bool StopSignals::caught() const { return stop_was_asked; }

}  // namespace heddle::cli
