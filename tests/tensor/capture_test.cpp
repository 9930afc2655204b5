#include <thread>

#include "runtime/scripted_driver.h"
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

TEST_P(Capture, RefusesToFreezeAnotherDevicesTensor) {
  const Device other(device().name() == "cpu" ? "check" : "cpu");
  const Tensor far = zeros({2}, {.device = other});
  const Tensor near = zeros({2}, on());
  const auto refused =
      fails_with<ValueError>("a move from " + other.name() + " to " + device().name());
  EXPECT_THAT([&] { Graph::capture(stream(), [&] { far.to(device()); }); }, refused);
  EXPECT_THAT([&] { Graph::capture(stream(), [&] { near.copy_(far); }); }, refused);
  EXPECT_THAT(floats(near), ElementsAre(0, 0));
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

TEST_P(Capture, CalledTwiceKeepsBothResults) {
  const Tensor x = counting({2});
  const auto graph = TensorGraph::capture(stream(), [&] { return x.add_(1) * 10; });
  const Tensor first = graph.launch(stream()).at(0);
  const Tensor fixed = graph.launch(stream(), GraphOutputs::fixed).at(0);
  const Tensor last = graph.launch(stream()).at(0);
  EXPECT_THAT(floats(first), ElementsAre(10, 20));
  EXPECT_THAT(floats(last), ElementsAre(30, 40));
  EXPECT_THAT(floats(fixed), ElementsAre(30, 40));
}

TEST_P(Capture, WhatItMakesHasNoValuesUntilAReplay) {
  const Tensor x = counting({2});
  std::vector<Tensor> made;
  const auto make = [&] { made = {x * 7, tensor({1.0F}, on()), empty({2}, on()).copy_(x)}; };
  const auto expect_all = [&](const char* error) {
    for (const Tensor& each : made) EXPECT_THAT([&] { floats(each + 1); }, fails_with(error));
  };
  EXPECT_THROW(Graph::capture(stream(), [&] { make(), x.item(); }), ValueError);
  expect_all("a capture that failed");
  const Graph first = Graph::capture(stream(), make);
  expect_all("has not been launched");
  const auto second = TensorGraph::capture(stream(), [&] { return made[0] + made[1] + made[2]; });
  Graph::capture(stream(), [&] { first.launch(stream()); }).launch(stream());
  EXPECT_THAT(floats(second.launch(stream()).at(0)), ElementsAre(1, 9));
}

TEST_P(Capture, AReplayRefusesATensorThatHasNoValues) {
  const Tensor x = counting({2});
  Tensor made;
  const Graph make = Graph::capture(stream(), [&] { made = x + 100; });
  const Graph change = Graph::capture(stream(), [&] { made += 1; });
  const auto around = [&](const std::vector<Graph>& graphs) {
    return Graph::capture(stream(), [&] {
      for (const Graph& graph : graphs) graph.launch(stream());
    });
  };
  for (const Graph& graph : {change, around({change})})
    EXPECT_THAT([&] { graph.launch(stream()); }, fails_with("has not been launched"));
  around({make, change}).launch(stream());
  change.launch(stream());
  EXPECT_THAT(floats(made), ElementsAre(102, 103));
}

TEST_P(Capture, AFreshOutputHasValuesOnceItsOwnStreamHasReplayed) {
  const Tensor x = counting({2});
  const auto graph = TensorGraph::capture(stream(), [&] { return x + 1; });
  const Stream side(device());
  Tensor result;
  const auto launch = [&] { result = graph.launch(side).at(0); };
  Graph::capture(stream(), launch);
  EXPECT_THAT(floats(result), ElementsAre(1, 2));
  const Graph outer = Graph::capture(side, launch);
  EXPECT_THAT([&] { floats(result); }, fails_with("has not been launched"));
  outer.launch(stream());
  EXPECT_THAT(floats(result), ElementsAre(1, 2));
}

TEST(Export, FollowsAReplayOnAnotherStream) {
  const Device device = runtime::open_device("scripted", std::make_unique<ScriptedDriver>());
  const float values[] = {1, 7};
  Tensor x = from_host(&values[0], DType::f32, {1}, {.device = device});
  const auto graph = TensorGraph::capture(device.stream(), [&] {
    x.copy_from_host(&values[1]);
    return x;
  });
  device.synchronize();
  const Stream side(device);
  const Tensor fresh = graph.launch(side).at(0);
  for (const Tensor& each : {x, fresh}) {
    const auto* address = static_cast<const float*>(each.data_ptr());
    device.stream().synchronize();
    EXPECT_EQ(*address, 7);
  }
}

TEST_P(Capture, AReplayOnAnotherStreamKeepsItsPlaceAmongTensorCalls) {
  const bool interprets = device().target().backend == "check";
  const Tensor x = counting({interprets ? 4 : 1 << 20});
  const auto graph = TensorGraph::capture(stream(), [&] {
    for (int i = 0; i < 8; ++i) x.copy_(x + amax(x));
    return x[3] + 1;
  });
  const Stream side(device());
  for (int i = 0; i < 4; ++i) {
    x.fill_(i);
    const auto outputs = i % 2 == 0 ? GraphOutputs::fresh : GraphOutputs::fixed;
    const Tensor result = graph.launch(side, outputs).at(0);
    EXPECT_EQ((i < 2 ? result - 1 : x[3] * 1).item<float>(), 256 * i);
  }
}

TEST_P(Capture, RefusesASeed) {
  EXPECT_THAT([] { Graph::capture(stream(), [] { manual_seed(1); }); },
              fails_with<ValueError>("manual_seed: not possible during a graph capture"));
}

HEDDLE_ON_EACH_DEVICE(Capture);

}  // namespace
}  // namespace heddle::test
