#pragma once

#include <atomic>
#include <cstdint>

namespace heddle::drivers::cpu {

/// Shares out ranges of a loop between the calling thread and workers, which start at first need.
///
/// The caller never waits for a worker that has taken nothing, so a crowded machine costs
/// parallelism and little else. While one caller has the workers, another runs its loop alone. A
/// child of `fork` gets new workers.
class ThreadPool {
 public:
  /// `threads` counts the caller.
  explicit ThreadPool(int threads) : threads_(threads) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// Calls `body(first, end)`, which must not throw, on ranges that cover 0 to `count` once. A
  /// worker that calls it has its `thread_scratch`.
  template <class Body>
  void run(std::int64_t count, const Body& body) {
    run({count, &body, [](const void* context, std::int64_t first, std::int64_t end) {
           (*static_cast<const Body*>(context))(first, end);
         }});
  }

 private:
  struct Loop {
    std::int64_t count;
    const void* context;
    void (*body)(const void* context, std::int64_t first, std::int64_t end);
  };
  class Workers;

  void run(const Loop& loop);
  Workers& workers();

  const int threads_;
  std::atomic<Workers*> workers_ = nullptr;
};

}  // namespace heddle::drivers::cpu
