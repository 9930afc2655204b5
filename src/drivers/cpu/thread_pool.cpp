#include "drivers/cpu/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "drivers/cpu/memory.h"

namespace heddle::drivers::cpu {
namespace {

using namespace std::chrono_literals;

constexpr int kCacheLine = 64;
// Enough to even out a slow thread, and few enough that each chunk streams a long run of memory.
constexpr std::int64_t kChunksPerThread = 8;
// Longer than the host's work between the launches of one step, which a wake-up would double.
constexpr auto kPatience = 500us;

/// How many times `fork` has been called on the way to this process.
int fork_depth() {
  static std::atomic<int> depth = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth.load(std::memory_order_relaxed);
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Spins until `ready`, offering the core to others now and then. False once `kPatience` is spent.
template <class Ready>
bool spin_until(const Ready& ready) {
  constexpr int kSpins = 256;
  std::chrono::steady_clock::time_point deadline;
  for (bool first = true;; first = false) {
    for (int i = 0; i < kSpins; ++i) {
      if (ready()) return true;
      relax();
    }
    const auto now = std::chrono::steady_clock::now();
    if (first) deadline = now + kPatience;
    if (now > deadline) return false;
    std::this_thread::yield();
  }
}

}  // namespace

class ThreadPool::Workers {
 public:
  explicit Workers(int count) {
    // Signals belong to the program's own threads, and a new thread inherits this mask.
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
    threads_.reserve(count);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    try {
      for (int i = 0; i < count; ++i) threads_.emplace_back([this] { serve(); });
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer workers will do.
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  ~Workers() {
    stopping_ = true;
    wake(posted_);
    for (std::thread& thread : threads_) thread.join();
  }

  /// Whether the threads stayed behind in the parent of a `fork`.
  bool lost() const { return depth_ != fork_depth(); }

  /// False, with nothing done, while another caller has the workers.
  bool try_run(const Loop& loop) {
    if (taken_.exchange(true, std::memory_order_acquire)) return false;
    loop_ = loop;
    chunks_ = std::min(loop.count, (std::ssize(threads_) + 1) * kChunksPerThread);
    unfinished_.store(chunks_, std::memory_order_relaxed);
    unclaimed_ = chunks_;
    if (sleepers_ > 0) wake(posted_);
    work();
    const auto finished = [&] { return unfinished_ == 0; };
    if (!spin_until(finished)) {
      std::unique_lock lock(mutex_);
      caller_asleep_ = true;
      finished_.wait(lock, finished);
      caller_asleep_ = false;
    }
    taken_.store(false, std::memory_order_release);
    return true;
  }

 private:
  void wake(std::condition_variable& condition) {
    // A thread that has tested its condition holds the mutex until it sleeps.
    {
      const std::lock_guard lock(mutex_);
    }
    condition.notify_all();
  }

  /// The loop is read only after a chunk is claimed: it cannot end while that chunk is unfinished.
  void work() {
    std::int64_t done = 0;
    for (std::int64_t left = unclaimed_--; left > 0; left = unclaimed_--, ++done) {
      const std::int64_t size = loop_.count / chunks_;
      const std::int64_t longer = loop_.count % chunks_;
      const auto start = [&](std::int64_t chunk) { return chunk * size + std::min(chunk, longer); };
      loop_.body(loop_.context, start(chunks_ - left), start(chunks_ - left + 1));
    }
    if (done > 0 && unfinished_.fetch_sub(done) == done && caller_asleep_) wake(finished_);
  }

  void serve() {
    if (thread_scratch() == nullptr) return;
    const auto called = [&] { return unclaimed_ > 0 || stopping_; };
    while (!stopping_) {
      if (spin_until(called)) {
        work();
        continue;
      }
      // After any wake-up it spins again: more launches follow one that ended without it.
      std::unique_lock lock(mutex_);
      ++sleepers_;
      if (!called()) posted_.wait(lock);
      --sleepers_;
    }
  }

  // What a worker needs in order to start lies in one cache line.
  alignas(kCacheLine) std::atomic<std::int64_t> unclaimed_ = 0;
  Loop loop_{};
  std::int64_t chunks_ = 0;
  std::atomic<bool> stopping_ = false;

  alignas(kCacheLine) std::atomic<std::int64_t> unfinished_ = 0;
  std::atomic<bool> caller_asleep_ = false;

  alignas(kCacheLine) std::atomic<bool> taken_ = false;
  std::atomic<int> sleepers_ = 0;
  const int depth_ = fork_depth();
  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  std::vector<std::thread> threads_;
};

// Lost workers are never destroyed: their threads cannot be joined, and their mutex may be held.
ThreadPool::~ThreadPool() {
  if (Workers* current = workers_; current != nullptr && !current->lost()) delete current;
}

ThreadPool::Workers& ThreadPool::workers() {
  Workers* current = workers_.load(std::memory_order_acquire);
  if (current != nullptr && !current->lost()) return *current;
  auto fresh = std::make_unique<Workers>(threads_ - 1);
  return workers_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

void ThreadPool::run(const Loop& loop) {
  if (loop.count <= 1 || threads_ == 1 || !workers().try_run(loop)) {
    loop.body(loop.context, 0, loop.count);
  }
}

}  // namespace heddle::drivers::cpu
