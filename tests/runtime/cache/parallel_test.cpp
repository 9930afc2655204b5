// Threads that compile at the same time.
#include <heddle/kernel.h>

#include <atomic>
#include <future>
#include <thread>

#include "runtime/cache/cache_fixture.h"
#include "runtime/cache/rendezvous.h"

namespace heddle::test {
namespace {

/// Starts a thread, and returns once it sleeps or has ended: it has come as far as it can.
template <class Work>
auto start_until_blocked(const Work& work) {
  const auto id = std::make_shared<std::atomic<pid_t>>(0);
  auto result = std::async(std::launch::async, [id, work] {
    *id = gettid();
    return work();
  });
  while (*id == 0) std::this_thread::yield();
  for (std::string status; status.find(") S ") == std::string::npos; std::this_thread::yield()) {
    std::ifstream file("/proc/self/task/" + std::to_string(*id) + "/stat");
    if (!std::getline(file, status)) break;
  }
  return result;
}

class Parallel : public WithCache {
 protected:
  /// Each block size is a variant of the one kernel.
  int count_threads(const Device& device, int block) const {
    const Stream stream(device);
    const auto total = device.upload(std::vector<int>{0});
    count_.launch(stream, {.threads = block, .block = block}, total);
    return total.download()[0];
  }

  Rendezvous entered;
  Rendezvous released;
  std::atomic<int> compilations = 0;

 private:
  kernel::Kernel<void(kernel::InOut<int>)> count_{
      "count", [](kernel::InOut<int> total) { total.atomic_add(0, 1); }};
};

TEST_F(Parallel, VariantsOfOneKernelCompileTogether) {
  const Device device = device_calling([&] { entered.meet(4); });
  std::vector<std::future<int>> threads;
  for (int i = 1; i <= 4; ++i)
    threads.push_back(
        std::async(std::launch::async, [&, i] { return count_threads(device, 32 * i); }));
  for (int i = 1; i <= 4; ++i) EXPECT_EQ(threads[i - 1].get(), 32 * i);
}

TEST_F(Parallel, AKernelRunsWhileAnotherVariantCompiles) {
  const Device device = device_calling([&] {
    if (++compilations != 2) return;
    entered.arrive();
    released.await(1);
  });
  count_threads(device, 32);
  auto slow = std::async(std::launch::async, [&] { return count_threads(device, 64); });
  entered.await(1);
  EXPECT_EQ(count_threads(device, 32), 32);
  device.synchronize();
  released.arrive();
  EXPECT_EQ(slow.get(), 64);
}

/// The first compilation blocks until three more threads want its kernel, and then may fail.
class OneCompilation : public Parallel, public testing::WithParamInterface<bool> {
 protected:
  void compile() {
    if (++compilations > 1) return;
    entered.arrive();
    released.await(1);
    if (GetParam()) throw DeviceError("no luck");
  }

  void expect_shared(const std::function<int()>& work) {
    auto first = std::async(std::launch::async, work);
    entered.await(1);
    std::array others{start_until_blocked(work), start_until_blocked(work),
                      start_until_blocked(work)};
    released.arrive();
    if (GetParam()) {
      EXPECT_THROW(first.get(), DeviceError);
    } else {
      EXPECT_EQ(first.get(), 32);
    }
    for (auto& other : others) EXPECT_EQ(other.get(), 32);
    EXPECT_EQ(work(), 32);
    EXPECT_EQ(compilations, GetParam() ? 2 : 1);
  }
};

TEST_P(OneCompilation, ServesTheThreadsThatLaunchOneKernel) {
  const Device device = device_calling([&] { compile(); });
  expect_shared([&] { return count_threads(device, 32); });
}

TEST_P(OneCompilation, ServesTheKernelsThatHaveOneSource) {
  expect_shared([&] {
    return std::stoi(runtime::KernelCache().get("cc", "code", [&] {
      compile();
      return "32";
    }));
  });
}

INSTANTIATE_TEST_SUITE_P(, OneCompilation, testing::Bool(),
                         [](const auto& info) { return info.param ? "AfterAFailure" : "AtOnce"; });

TEST_F(Parallel, AKernelThatLaunchesItselfIsAnErrorAndNoDeadlock) {
  const Device device("check");
  const auto values = device.upload(std::vector<int>{0});
  std::function<void()> launch;
  const kernel::Kernel recursive{"recursive", [&](kernel::InOut<int>) { launch(); }};
  launch = [&] { recursive.launch(device.stream(), {.threads = 1}, values); };
  EXPECT_THAT(launch, fails_with<ValueError>("its own body launches it"));
}

}  // namespace
}  // namespace heddle::test
