// Real kernels through streams and graphs, on each device present.
#include <gmock/gmock.h>

#include <heddle/kernel.h>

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
HEDDLE_ON_EACH_DEVICE(Launches);

}  // namespace
}  // namespace heddle::kernel
