// Threads that share a device's queue. ThreadSanitizer runs these.
#include <barrier>
#include <random>
#include <thread>

#include "tensor/tensors.h"

namespace heddle::test {
namespace {

using testing::Each;
using TensorThreads = TensorTest;

TEST_P(TensorThreads, SeeWhatOthersQueuedBeforeThem) {
  constexpr int kThreads = 6;
  constexpr int kRounds = 30;
  std::vector<Tensor> passed(kThreads);
  for (Tensor& each : passed) each = zeros({8}, on());
  std::barrier turn(kThreads);
  const auto work = [&](int thread) {
    std::mt19937 random(thread);
    for (int round = 0; round < kRounds; ++round) {
      // It still has calls of the thread that held it last.
      Tensor& x = passed[(thread + round) % kThreads];
      const Tensor before = x * 2;
      if (random() % 2 == 0) {
        x += 1;
      } else {
        x = x + 1;
      }
      switch (random() % 6) {
        case 0:
          EXPECT_THAT(floats(before), Each(2 * round));
          break;
        case 1:
          x.copy_(amax(x));
          break;
        case 2:
          device().synchronize();
          break;
        case 3:
          EXPECT_THAT(read_async({x}).get<float>(), Each(round + 1));
          break;
        default:
          break;
      }
      turn.arrive_and_wait();
    }
  };
  {
    std::vector<std::jthread> threads(kThreads);
    for (int i = 0; i < kThreads; ++i) threads[i] = std::jthread(work, i);
  }
  for (const Tensor& each : passed) EXPECT_THAT(floats(each), Each(kRounds));
}

TEST_P(TensorThreads, AnothersReadLeavesAThreadsCallsToFuse) {
  const Tensor x = counting({4});
  Tensor y;
  const auto work = [&] {
    y = x * 2;
    std::thread([&] { floats(x); }).join();
    y = y + 1;
  };
  EXPECT_EQ(cost(work).launches, 1);
}

TEST_P(TensorThreads, CapturesRefuseAnothersCallsAndLoseNone) {
  const Tensor steps = counting({8});
  int accepted = 0;
  {
    const std::jthread trainer([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        try {
          steps += 1;
          ++accepted;
          floats(steps);
        } catch (const Error& error) {
          ASSERT_THAT(error.what(), testing::HasSubstr("another thread"));
        }
      }
    });
    for (int i = 0; i < 300; ++i) {
      const auto pause = [] { std::this_thread::sleep_for(std::chrono::microseconds(50)); };
      Graph::capture(stream(), pause);
      pause();
    }
  }
  EXPECT_EQ(steps[0].item<float>(), accepted);
}
HEDDLE_ON_EACH_DEVICE(TensorThreads);

}  // namespace
}  // namespace heddle::test
