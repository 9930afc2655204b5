// Real kernels through streams and graphs, on each device present.
#include <gmock/gmock.h>

#include <heddle/kernel.h>

#include <cstdio>
#include <cstdlib>
#include <thread>

#include "support/devices.h"

namespace heddle::kernel {
namespace {

using Launches = test::OnEachDevice;

TEST_P(Launches, DependentOnesSeeEarlierResultsEagerlyAndInAGraph) {
  const Kernel add{"add", [](In<float> early, In<float> late, Out<float> sum) {
                     release_next();
                     auto i = global_index();
                     auto first = early[i];
                     await_previous();
                     sum[i] = first + late[i];
                   }};
  constexpr int kCount = 1 << 16;
  const auto ones = device().upload(std::vector<float>(kCount, 1));
  const auto x = device().upload(std::vector<float>(kCount, 0));
  // Takes x to 2x + 3. The last launch reads early what the one before it writes.
  const auto step = [&] {
    const auto scratch = device().allocate<float>(kCount);
    add.launch(stream(), {.threads = kCount}, ones, x, x);
    add.launch(stream(), {.threads = kCount}, ones, x, scratch);
    add.launch(stream(), {.threads = kCount}, scratch, x, x);
  };
  step();
  const Graph graph = Graph::capture(stream(), step);
  EXPECT_THAT(x.download(), testing::Each(3));
  for (int replay = 0; replay < 3; ++replay) graph.launch(stream());
  EXPECT_THAT(x.download(), testing::Each(45));
}

TEST_P(Launches, AFaultReachesItsOwnThreadWhoeverWaitsFirst) {
  if (device().target().backend == "check") GTEST_SKIP() << "the launch itself throws";
  const Kernel failing{"failing", {.block = 1}, [](InOut<int> x) { assert_(x[0] == 1); }};
  const auto x = device().upload(std::vector{0});
  const Graph graph = Graph::capture(stream(), [&] { failing.launch(stream(), {.blocks = 1}, x); });
  for (const bool replays : {false, true}) {
    if (replays) {
      graph.launch(stream());
    } else {
      failing.launch(stream(), {.blocks = 1}, x);
    }
    const Readback result = stream().read_async(x);
    std::thread([] { EXPECT_THROW(stream().synchronize(), KernelError); }).join();
    EXPECT_THROW(result.wait(), KernelError);
    device().synchronize();
  }
}

TEST_P(Launches, AnAccessThatTheGpuCatchesIsThrownByTheNextWaitWithTheKernelsName) {
  if (device().target().backend != "cuda" || device().target().checks_bounds)
    GTEST_SKIP() << "the hardware does not find it here";
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // CUDA does no more work in that process.
  const auto stray = [] {
    const auto writing = [](const char* name) {
      return Kernel{name, [](Val<std::int64_t> at, Out<float> x) { x[at] = 1; }};
    };
    const auto x = device().allocate<float>(1);
    writing("tame").launch(stream(), {.threads = 1}, 0, x);
    stream().synchronize();
    writing("wild").launch(stream(), {.threads = 1}, std::int64_t{-1} << 29, x);
    try {
      x.download();
    } catch (const DeviceError& error) {
      std::fputs(error.what(), stderr);
      std::exit(0);
    }
  };
  EXPECT_EXIT(stray(), testing::ExitedWithCode(0), "ILLEGAL_ADDRESS.*it was in kernel wild;");
}
HEDDLE_ON_EACH_DEVICE(Launches);

}  // namespace
}  // namespace heddle::kernel
