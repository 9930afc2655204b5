#include <thread>

#include "tensor/tensors.h"

namespace heddle::test {
namespace {

using testing::ElementsAre;
using Capture = TensorTest;

TEST_P(Capture, RecordsOnlyTheCallsInsideIt) {
  const Tensor x = zeros({2}, on());
  x += 1;
  Tensor y;
  const Graph graph = Graph::capture(stream(), [&] { y = x.mul_(2) + 1; });
  EXPECT_THAT(floats(x), ElementsAre(1, 1));
  x += 2;
  graph.launch(stream());
  graph.launch(stream());
  EXPECT_THAT(floats(y), ElementsAre(13, 13));
}

TEST_P(Capture, OfAnotherStreamRefusesTensorCalls) {
  const Tensor x = zeros({2}, on());
  EXPECT_THAT([&] { Graph::capture(Stream(device()), [&] { x += 1; }); },
              fails_with<ValueError>("capture device.stream()"));
  EXPECT_THAT(floats(x), ElementsAre(0, 0));
}

TEST_P(Capture, SeesAWriteToAnInputThatNobodyHoldsAnyMore) {
  Tensor x = zeros({1}, on());
  Tensor y;
  const Graph graph = Graph::capture(stream(), [&] { y = x + 1; });
  x.fill_(5);
  x = {};
  graph.launch(stream());
  EXPECT_EQ(y.item<float>(), 6);
}

TEST_P(Capture, ADecodeStepAdvancesOnTheDevice) {
  // Row i of the table is largest at i + 1, and the weight is the identity.
  const Tensor ids = arange(8, on());
  const Tensor table = (ids.unsqueeze(1) + 1 == ids).to(DType::f32);
  const Tensor weight = (ids.unsqueeze(1) == ids).to(DType::f32);
  const Tensor token = zeros({1}, on(DType::i32));
  const Tensor position = zeros({1}, on(DType::i32));
  const Tensor temperature = zeros({1}, on());
  const Tensor seed = zeros({1}, on(DType::i64));
  const auto logits = [&] { return linear(embedding(token, table), weight); };
  const auto step = [&] {
    token.copy_(sample(logits(), temperature, seed, position));
    position += 1;
  };
  const auto sampling = cost([&] { sample(logits(), temperature, seed, position); }).launches;
  EXPECT_EQ(cost(step).launches, sampling + 1);
  const Graph graph = Graph::capture(stream(), step);
  for (int i = 0; i < 4; ++i) graph.launch(stream());
  EXPECT_EQ(token.item<int>(), 5);
  EXPECT_EQ(position.item<int>(), 5);
}

TEST_P(Capture, ReusesTheMemoryOfTemporaries) {
  if (device().target().backend == "check") GTEST_SKIP() << "too large to interpret";
  const Tensor x = counting({1024, 1024});
  device().empty_cache();
  const std::int64_t before = device().memory_stats().reserved_bytes;
  Tensor y = x;
  const Graph graph = Graph::capture(stream(), [&] {
    for (int i = 0; i < 100; ++i) y = y.t().contiguous();
  });
  EXPECT_LE(device().memory_stats().reserved_bytes - before, 10 * x.numel() * 4);
  graph.launch(stream());
  EXPECT_EQ(y[1][2].item<float>(), 1026);
}

TEST_P(Capture, EachReplayDrawsNewRandomNumbers) {
  Tensor noise;
  manual_seed(3);
  const Graph graph = Graph::capture(stream(), [&] { noise = rand({8}, on()); });
  graph.launch(stream());
  const std::vector<float> first = floats(noise);
  graph.launch(stream());
  const std::vector<float> second = floats(noise);
  manual_seed(3);
  EXPECT_EQ(floats(rand({8}, on())), first);
  EXPECT_EQ(floats(rand({8}, on())), second);
  EXPECT_NE(first, second);
}

TEST_P(Capture, RefusesReadsAndOtherThreads) {
  const Tensor x = counting({1});
  const auto read = [&] { Graph::capture(stream(), [&] { x.add_(1).item(); }); };
  EXPECT_THAT(read, fails_with("during a graph capture"));
  Graph::capture(stream(), [&] {
    std::thread([&] { EXPECT_THAT([&] { x += 1; }, fails_with("another thread")); }).join();
  });
  EXPECT_EQ(x.item<float>(), 0);
}

HEDDLE_ON_EACH_DEVICE(Capture);

}  // namespace
}  // namespace heddle::test
