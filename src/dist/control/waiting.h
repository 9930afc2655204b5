// Deadlines, and what the layer's threads have in common.
#pragma once

#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <utility>

#include "runtime/callbacks.h"

namespace heddle::dist {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

inline Clock::time_point after(Seconds delay) {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(delay);
}

/// Where no caller is there to be given an error or Ctrl-C: on the layer's own threads, and in
/// destructors.
inline thread_local bool is_background = false;

/// For a destructor: runs `work`, whose failure the job keeps for its next call.
template <class Work>
void unattended(const Work& work) noexcept {
  const bool before = std::exchange(is_background, true);
  try {
    work();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
  is_background = before;
}

inline void heed_interrupt() {
  if (!is_background) runtime::check_interrupt();
}

/// False at the deadline. Ctrl-C may throw from it, with the lock given up.
template <class Ready>
bool wait_until(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
                Clock::time_point deadline, const Ready& ready) {
  constexpr std::chrono::milliseconds kLookForSignals{50};
  while (!changed.wait_until(lock, std::min(deadline, after(kLookForSignals)), ready)) {
    if (Clock::now() >= deadline) return false;
    lock.unlock();
    heed_interrupt();
    lock.lock();
  }
  return true;
}

/// Threads that start while it lives take no signals. Gloo's writes would raise SIGPIPE.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace heddle::dist
