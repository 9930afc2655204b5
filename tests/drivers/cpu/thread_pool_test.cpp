#include "drivers/cpu/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <latch>
#include <thread>
#include <vector>

namespace heddle::drivers::cpu {
namespace {

bool covers_once(ThreadPool& pool, int count) {
  std::vector<int> visits(count);
  pool.run(count, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t i = first; i < end; ++i) ++visits[i];
  });
  return std::ranges::count(visits, 1) == count;
}

/// Returns only if `threads` threads are in the loop at once.
void meet(ThreadPool& pool, int threads) {
  std::latch everyone(threads);
  pool.run(threads, [&](std::int64_t, std::int64_t) { everyone.arrive_and_wait(); });
}

TEST(ThreadPool, CoversEachIndexOnceWithMoreThreadsThanCores) {
  ThreadPool pool(static_cast<int>(std::thread::hardware_concurrency()) + 5);
  for (int count = 0; count < 2000; ++count) ASSERT_TRUE(covers_once(pool, count)) << count;
}

TEST(ThreadPool, WakesWorkersThatSleep) {
  ThreadPool pool(3);
  for (int round = 0; round < 5; ++round) {
    meet(pool, 3);
    EXPECT_TRUE(covers_once(pool, 100));
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

TEST(ThreadPool, ServesSeveralCallers) {
  ThreadPool pool(3);
  std::vector<std::jthread> callers;
  callers.reserve(4);
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&] {
      for (int count = 0; count < 1000; ++count) ASSERT_TRUE(covers_once(pool, count)) << count;
    });
  }
}

TEST(ThreadPool, GetsNewWorkersAfterFork) {
  ThreadPool pool(3);
  meet(pool, 3);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    meet(pool, 3);
    _exit(covers_once(pool, 1000) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace heddle::drivers::cpu
