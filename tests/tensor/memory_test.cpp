// Tensors under the memory guard, whose hooks run in the middle of a queue's flush.
#include <future>
#include <numeric>
#include <random>
#include <thread>

#include "tensor/tensors.h"

namespace heddle {
namespace {

using test::fails_with;
using test::floats;
using testing::Each;
using testing::ElementsAre;

class Pressure : public test::TensorTest {
 protected:
  static constexpr std::int64_t kCount = 1 << 14;

  ~Pressure() override {
    guard.remove_listener("test");
    guard.set_policy(OutOfMemoryPolicy::fail());
    guard.set_budget(std::nullopt);
    guard.remove_hook("test");
  }

  static Tensor filled(double value) {
    Tensor result = full({kCount}, value, on());
    device().synchronize();
    return result;
  }

  /// Leaves room for small tensors, and none for one of `kCount` elements.
  void squeeze(const std::function<void()>& hook) const {
    device().empty_cache();
    guard.set_budget(device().memory_stats().used_bytes + kCount);
    guard.set_policy(OutOfMemoryPolicy::run_hooks());
    guard.add_hook({"test", [hook](std::int64_t) { hook(); }});
  }

  const MemoryGuard guard = device().memory_guard();
};

TEST_P(Pressure, AHookMayComputeWithTensorsAndFreeThem) {
  const Tensor x = filled(1);
  Tensor cache = filled(2);
  std::vector<float> saved;
  squeeze([&] {
    saved = floats(cache.narrow(0, 0, 4).mul_(3) + x.narrow(0, 0, 4));
    cache = {};
  });
  EXPECT_THAT(floats(x + 1), Each(2));
  EXPECT_THAT(saved, ElementsAre(7, 7, 7, 7));
}

TEST_P(Pressure, AHookNeverSeesOrDisturbsTheCallsThatItInterrupted) {
  const Tensor x = filled(1);
  const Tensor steps = counting({3});
  Tensor cache = filled(2);
  const Tensor y = x + 1;
  Tensor part = y.narrow(0, 0, 4) * 2;
  steps += 1;
  guard.set_budget(device().memory_stats().used_bytes + kCount);
  guard.set_policy(OutOfMemoryPolicy::run_hooks());
  guard.add_hook(
      {"test", [&](std::int64_t) {
         EXPECT_THAT([&] { floats(y); }, fails_with<ValueError>("cannot read this tensor"));
         EXPECT_THAT([&] { part + 1; }, fails_with<ValueError>("cannot read this tensor"));
         EXPECT_THAT([&] { x.zero_(); }, fails_with<ValueError>("cannot change this tensor"));
         EXPECT_THAT(floats(steps), ElementsAre(1, 2, 3));
         cache = {};
       }});
  EXPECT_THAT(floats(part), Each(4));
  EXPECT_THAT(floats(x), Each(1));
  EXPECT_FALSE(cache.defined());
}

TEST_P(Pressure, AHooksCallsRunAtOnceAndSoFreeMemoryForAnUpload) {
  const std::vector<std::uint8_t> bytes(2 * kCount);
  Tensor cache = filled(2);
  const Tensor first = counting({1});
  squeeze([&] { first.copy_(std::exchange(cache, {})[0]); });
  from_host(bytes.data(), DType::u8, {2 * kCount}, on());
  EXPECT_EQ(first.item<float>(), 2);
}

TEST_P(Pressure, AHookMayWaitForAThreadThatUsesTensors) {
  const Tensor x = filled(1);
  const Tensor small = counting({2});
  Tensor cache = filled(2);
  squeeze([&] {
    const auto work = [&] { return floats(small + tensor({1.0F, 2.0F}, on())); };
    EXPECT_THAT(std::async(std::launch::async, work).get(), ElementsAre(1, 3));
    cache = {};
  });
  EXPECT_THAT(floats(x + 1), Each(2));
}

TEST_P(Pressure, AStepThatRunsOutSparesTheWeightsAndTheCheckpointHasThem) {
  const Tensor batch = counting({kCount / 4, 4});
  const Tensor weights = counting({4});
  const auto step = [&](const Tensor& x) { weights.sub_(sum(x * weights, {0}) * 0.5); };
  std::vector<std::vector<float>> saved;
  squeeze([] {});
  guard.set_policy(OutOfMemoryPolicy::checkpoint([&](auto&) { saved.push_back(floats(weights)); }));
  EXPECT_THROW(step(batch), OutOfMemoryError);
  EXPECT_THAT(saved, ElementsAre(ElementsAre(0, 1, 2, 3)));
  step(batch.narrow(0, 0, 1));
  EXPECT_THAT(floats(weights), ElementsAre(0, 0.5, 0, -1.5));
}

TEST_P(Pressure, AnUpdateHappensThoughAResultOfItsKernelHasNoRoom) {
  const Tensor weights = filled(1);
  squeeze([] {});
  const Tensor twice = weights * 2;
  weights += twice;
  EXPECT_THROW(device().synchronize(), OutOfMemoryError);
  EXPECT_THAT(floats(weights), Each(3));
  EXPECT_THAT([&] { floats(twice); }, fails_with("out of memory"));
}

TEST_P(Pressure, AnUpdateThatNeedsATemporaryThrowsAndChangesNothing) {
  const Tensor weights = filled(1).view({128, 128});
  std::vector<Tensor> gradients(40);
  for (Tensor& each : gradients) each = filled(1).view({128, 128});
  const std::function<void()> updates[] = {
      [&] { weights.narrow(0, 1, 127).copy_(weights.narrow(0, 0, 127)); },
      [&] { weights.add_(weights.transpose(0, 1)); },
      [&] { weights.narrow(0, 1, 127).add_(weights.narrow(0, 0, 127) * 0.5); },
      [&] { weights.sub_(std::accumulate(&gradients[1], &gradients[20], gradients[0])); },
      [&] { weights.sub_(std::accumulate(gradients.begin(), gradients.end(), weights)); },
      [&] {
        const Tensor scaled = gradients[0] * 0.1;
        gradients[0][0].zero_();
        weights.sub_(gradients[0] + scaled);
      }};
  squeeze([] {});
  for (const auto& update : updates) {
    EXPECT_THROW(update(), OutOfMemoryError);
    EXPECT_THAT(floats(weights), Each(1));
  }
}

TEST_P(Pressure, AnUpdateHappensOnceForEachCallThatReturns) {
  const Tensor steps = counting({1});
  squeeze([] {});
  const Tensor too_large = ones({kCount}, on());
  int returned = 0;
  for (int i = 0; i < 40; ++i) {
    try {
      steps += 1;
      ++returned;
    } catch (const OutOfMemoryError&) {
      continue;
    }
  }
  EXPECT_EQ(returned, 39);
  EXPECT_EQ(steps.item<float>(), 39);
}

TEST_P(Pressure, AFailedUpdateLeavesItsTensorForASaveOrARetry) {
  const Tensor weights = filled(1).view({128, 128});
  for (const bool retries : {false, true}) {
    guard.remove_hook("test");
    squeeze([] {});
    const Tensor update = matmul(weights, weights) * 0.1;
    EXPECT_THROW(weights.sub_(update), OutOfMemoryError);
    guard.set_budget(std::nullopt);
    if (retries) {
      EXPECT_THAT([&] { weights.sub_(update); }, fails_with("no values"));
    }
    EXPECT_THAT(floats(weights), Each(1));
  }
}

TEST_P(Pressure, WhatWasLostEarlierLeavesThePolicyItsTry) {
  const Tensor weights = filled(1).view({128, 128});
  Tensor cache = filled(2);
  int calls = 0;
  squeeze([&] {
    if (++calls == 2) cache = {};
  });
  const Tensor update = matmul(weights, weights) * 0.1;
  EXPECT_THROW(weights.sub_(update), OutOfMemoryError);
  EXPECT_THAT(floats(ones({kCount}, on())), Each(1));
}

TEST_P(Pressure, AnUpdateWaitsForAnInputThatAnotherThreadIsComputing) {
  const Tensor weights = filled(1).view({128, 128});
  std::promise<void> stalled;
  std::promise<void> updated;
  squeeze([&] {
    stalled.set_value();
    updated.get_future().wait_for(std::chrono::milliseconds(100));
  });
  const Tensor gradient = matmul(weights, weights);
  const std::jthread monitor([] { EXPECT_THROW(device().synchronize(), OutOfMemoryError); });
  stalled.get_future().wait();
  EXPECT_THAT([&] { weights.sub_(gradient * 0.1); }, fails_with("out of memory"));
  updated.set_value();
  EXPECT_THAT(floats(weights), Each(1));
}

TEST_P(Pressure, AnothersReadOfATemporaryLeavesItInItsUpdatesKernel) {
  const Tensor weights = filled(1);
  const Tensor gradient = filled(1);
  squeeze([] {});
  const Tensor twice = gradient * 2;
  weights += twice;
  std::thread([&] { EXPECT_THROW(floats(twice), OutOfMemoryError); }).join();
  EXPECT_THAT(floats(weights), Each(3));
}

/// A tensor whose elements are all equal, and their value.
struct Modelled {
  Tensor tensor;
  std::int64_t value;

  static Modelled of(std::int64_t value, const Device& device) {
    return {full({8, 8}, value, {DType::i64, device}), value};
  }
};

/// Makes one random call. The first `weights` tensors change only in place.
void random_call(std::vector<Modelled>& all, int weights, std::mt19937& random) {
  const Modelled a = all[random() % all.size()];
  const Modelled b = all[random() % all.size()];
  Modelled& weight = all[random() % weights];
  Modelled& result = all[weights + random() % (all.size() - weights)];
  const Tensor operand = random() % 4 == 0 ? b.tensor.t() : b.tensor;
  switch (random() % 6) {
    case 0:
      result = {a.tensor + operand, a.value + b.value};
      break;
    case 1:
      result = {a.tensor + amax(operand, {0}), a.value + b.value};
      break;
    case 2:
      result = Modelled::of(static_cast<int>(random() % 9), a.tensor.device());
      break;
    case 3:
      weight.tensor.copy_(operand);
      weight.value = b.value;
      break;
    default:
      weight.tensor += a.tensor + operand;
      weight.value += a.value + b.value;
  }
}

TEST_P(Pressure, RandomCallsLoseNoWeightWhileAnotherThreadRunsTheQueue) {
  constexpr int kWeights = 3;
  const bool compiles = device().target().backend != "check";
  std::mt19937 random(1);
  int shortages = 0;
  for (int round = 0; round < (compiles ? 2 : 60); ++round) {
    std::vector<Modelled> all(2 * kWeights);
    for (Modelled& each : all) each = Modelled::of(static_cast<int>(random() % 9), device());
    device().synchronize();
    device().empty_cache();
    guard.set_budget(device().memory_stats().reserved_bytes);
    std::vector<Tensor> ballast;
    for (const std::int64_t rows : {2048, 128, 8})
      EXPECT_THROW(while (true) ballast.push_back(empty({rows, 8}, on())), OutOfMemoryError);
    const auto survives = [](const auto& work) {
      try {
        work();
        return true;
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), testing::HasSubstr("out of memory"));
        return false;
      }
    };
    {
      const std::jthread monitor([&](const std::stop_token& stop) {
        while (round % 2 == 1 && !stop.stop_requested()) survives([] { device().synchronize(); });
      });
      for (int i = 0; i < 40; ++i)
        shortages += survives([&] { random_call(all, kWeights, random); }) ? 0 : 1;
    }
    survives([] { device().synchronize(); });
    guard.set_budget(std::nullopt);
    for (int i = 0; i < kWeights; ++i)
      ASSERT_THAT(all[i].tensor.to_vector<std::int64_t>(), Each(all[i].value)) << round;
  }
  EXPECT_GT(shortages, 0);
}

TEST_P(Pressure, AHookMayThrowAnything) {
  struct Cancelled {};
  squeeze([] { throw Cancelled(); });
  EXPECT_THROW(floats(ones({kCount}, on())), Cancelled);
}

TEST_P(Pressure, AHookCannotReplayTensorCalls) {
  const Tensor x = filled(1);
  Tensor cache = filled(2);
  const Graph clear = Graph::capture(stream(), [&] { x.zero_(); });
  squeeze([&] {
    EXPECT_THAT([&] { clear.launch(stream()); }, fails_with<ValueError>("cannot replay tensor"));
    cache = {};
  });
  EXPECT_THAT(floats(x + 1), Each(2));
}

TEST_P(Pressure, ThePolicyHasOneTryForAllQueuedCalls) {
  int calls = 0;
  squeeze([&] { ++calls; });
  const Tensor all[] = {ones({kCount}, on()), ones({kCount}, on()), ones({kCount + 1}, on())};
  EXPECT_THROW(device().synchronize(), OutOfMemoryError);
  EXPECT_EQ(calls, 1);
}

TEST_P(Pressure, ALostTensorHasValuesOnlyOnceAWriteHasHappened) {
  const std::vector<float> values(kCount, 5);
  squeeze([] {});
  const Tensor lost = ones({kCount}, on());
  EXPECT_THROW(device().synchronize(), OutOfMemoryError);
  EXPECT_THROW(lost.copy_from_host(values.data()), OutOfMemoryError);
  guard.set_budget(std::nullopt);
  EXPECT_THAT([&] { floats(lost); }, fails_with("no values"));
  const Graph graph = Graph::capture(stream(), [&] { lost.fill_(3); });
  EXPECT_THAT([&] { floats(lost); }, fails_with("has not been launched"));
  EXPECT_THAT(floats(lost.fill_(4) + 1), Each(5));
  graph.launch(stream());
  EXPECT_THAT(floats(lost), Each(3));
}

TEST_P(Pressure, ACaptureThatRunsOutLosesNoTensor) {
  const Tensor x = filled(1);
  const Tensor total = counting({});
  squeeze([] {});
  EXPECT_THROW(Graph::capture(stream(), [&] { total += sum(x + 1); }), OutOfMemoryError);
  EXPECT_EQ(total.item<float>(), 0);
}

TEST_P(Pressure, EmptyingTheCacheFreesWhatOnlyQueuedCallsHold) {
  const std::int64_t before = device().memory_stats().allocated_bytes;
  const Tensor total = sum(filled(1));
  device().empty_cache();
  EXPECT_EQ(device().memory_stats().allocated_bytes, before + 4);
}

TEST_P(Pressure, AListenerHearsInTimeToMakeRoomForTheNextKernel) {
  Tensor cache = filled(1);
  device().empty_cache();
  guard.set_budget(device().memory_stats().used_bytes + 4 * kCount);
  guard.add_listener("test", [&](MemoryPressure, MemoryPressure now) {
    if (now == MemoryPressure::critical) cache = {};
  });
  const Tensor both[] = {ones({kCount}, on()), ones({kCount / 2}, on())};
  EXPECT_THAT(floats(both[1]), Each(1));
}

TEST_P(Pressure, RunningOutLosesOnlyTheResult) {
  const Tensor x = filled(1);
  squeeze([] {});
  const Tensor y = x + 1;
  EXPECT_THROW(device().synchronize(), OutOfMemoryError);
  EXPECT_THAT([&] { floats(y); }, fails_with("out of memory"));
  EXPECT_THAT(floats(x.add_(2)), Each(3));
}

TEST_P(Pressure, AListenerRunsOutsideTheQueuesLock) {
  const Tensor x = filled(1);
  device().empty_cache();
  guard.set_budget(device().memory_stats().used_bytes + 4 * kCount);
  Tensor y;
  std::vector<float> seen;
  guard.add_listener("test", [&](MemoryPressure, MemoryPressure now) {
    if (now == MemoryPressure::critical)
      seen = std::async(std::launch::async, [&] { return floats(y); }).get();
  });
  y = x + 1;
  device().synchronize();
  EXPECT_EQ(seen, std::vector<float>(kCount, 2));
}
HEDDLE_ON_EACH_DEVICE(Pressure);

}  // namespace
}  // namespace heddle
