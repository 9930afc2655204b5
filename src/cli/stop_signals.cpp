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
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int number : numbers) {
    struct sigaction earlier{};
    sigaction(number, &action, &earlier);
    earlier_.emplace_back(number, earlier);
  }
}

StopSignals::~StopSignals() {
  for (const auto& [number, action] : earlier_) sigaction(number, &action, nullptr);
}

bool StopSignals::caught() const { return stop_was_asked; }

}  // namespace heddle::cli
