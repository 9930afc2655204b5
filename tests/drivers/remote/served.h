// A worker in the test's own process, on a free loopback port.
#pragma once

#include <heddle/kernel.h>
#include <heddle/runtime/worker.h>

#include <chrono>

#include "drivers/cpu/driver.h"
#include "drivers/remote/sockets.h"
#include "runtime/scripted.h"
#include "support/files.h"
#include "support/rewriting_driver.h"

namespace heddle {

inline constexpr char kToken[] = "a-token-for-tests-0123456789";

/// Waits for what another thread is about to do. The bound only keeps a failure from hanging.
inline bool eventually(const std::function<bool()>& condition) {
  for (int tries = 0; tries < 60'000 && !condition(); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return condition();
}

inline const auto& add_one() {
  using namespace kernel;
  static const Kernel add{"add_one", {.block = 1}, [](InOut<int> x) { x[global_index()] += 1; }};
  return add;
}

/// The cpu, with a say in each compilation and launch.
class HookedDriver : public test::RewritingDriver {
 public:
  /// Returns whether the launch runs.
  using OnLaunch = std::function<bool(const runtime::Launch&)>;

  static Device open(OnLaunch on_launch, const std::function<void()>& on_compile = [] {}) {
    return runtime::open_device("hooked",
                                std::make_unique<HookedDriver>(std::move(on_launch), on_compile));
  }

  HookedDriver(OnLaunch on_launch, const std::function<void()>& on_compile)
      : RewritingDriver(drivers::cpu_backend().open(0), [=](ir::Kernel&) { on_compile(); }),
        on_launch_(std::move(on_launch)) {}

  void submit(runtime::DriverStream& stream, const runtime::Command& command) override {
    const auto* launch = std::get_if<runtime::Launch>(&command);
    if (launch == nullptr || on_launch_(*launch)) RewritingDriver::submit(stream, command);
  }

 private:
  OnLaunch on_launch_;
};

class Served : public testing::Test {
 protected:
  /// Serves `cpu` unless the options say otherwise.
  void serve(WorkerOptions options = {}) {
    if (options.devices.empty()) options.devices = {Device("cpu")};
    options.log = [this](const std::string& line) {
      const std::lock_guard lock(mutex_);
      log_ += line + '\n';
    };
    worker.emplace(std::move(options));
  }

  /// The worker's first device, by way of `address`.
  Device open(const std::string& address) const {
    return Device(address + '/' + worker->devices()[0].name());
  }
  Device open() const { return open(worker->address()); }

  std::string log() {
    const std::lock_guard lock(mutex_);
    return log_;
  }
  bool all_is_freed() const {
    return eventually([&] {
      const WorkerStats stats = worker->stats();
      return stats.clients == 0 && stats.memory_bytes == 0;
    });
  }

 private:
  const test::ScopedVariable settings_[5] = {{"HEDDLE_REMOTE_TOKEN", kToken},
                                             {"HEDDLE_REMOTE_TOKEN_FILE", std::nullopt},
                                             {"HEDDLE_REMOTE_TLS", std::nullopt},
                                             {"HEDDLE_REMOTE_CA_FILE", std::nullopt},
                                             {"HEDDLE_REMOTE_TIMEOUT", std::nullopt}};
  std::mutex mutex_;
  std::string log_;

 protected:
  std::optional<Worker> worker;  // Last, as it logs until it ends.
};

}  // namespace heddle
