// Compilers that block until a test lets them go. Nothing here depends on how long anything takes:
// the one deadline only turns a deadlock into a failure.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "drivers/check/driver.h"
#include "runtime/program.h"
#include "support/rewriting_driver.h"

namespace heddle::test {

class Rendezvous {
 public:
  void arrive() {
    const std::scoped_lock lock(mutex_);
    ++arrivals_;
    changed_.notify_all();
  }

  void await(int arrivals) {
    std::unique_lock lock(mutex_);
    EXPECT_TRUE(
        changed_.wait_for(lock, std::chrono::minutes(1), [&] { return arrivals_ >= arrivals; }))
        << "only " << arrivals_ << " of " << arrivals << " arrived: a lock keeps the others out";
  }

  void meet(int arrivals) {
    arrive();
    await(arrivals);
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int arrivals_ = 0;
};

/// A new `check` device that calls `compiling` in each compilation.
inline Device device_calling(std::function<void()> compiling) {
  return runtime::open_device(
      "blocking", std::make_unique<RewritingDriver>(
                      drivers::check_backend().open(0),
                      [compiling = std::move(compiling)](ir::Kernel&) { compiling(); }));
}

}  // namespace heddle::test
