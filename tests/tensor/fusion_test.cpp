#include <cstdlib>
#include <numeric>
#include <thread>

#include "tensor/tensors.h"

namespace heddle::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using Fusion = TensorTest;

TEST_P(Fusion, AChainIsOneKernelThatStoresOnlyWhatIsHeld) {
  const Tensor x = counting({4, 256});
  const Tensor bias = counting({256});
  const std::int64_t before = device().memory_stats().allocated_bytes;
  Tensor middle;
  Tensor y;
  const KernelStats spent = cost([&] {
    middle = x * 2 - bias;
    y = where(middle > 3, sqrt(relu(middle)), 1).to(DType::bf16);
  });
  EXPECT_EQ(spent.launches, 1);
  EXPECT_EQ(device().memory_stats().allocated_bytes - before, x.numel() * (4 + 2));
  EXPECT_EQ(middle[1][1].item<float>(), 513);
  EXPECT_EQ(y[0][16].item<float>(), 4);
}

TEST_P(Fusion, WhatNobodyHoldsIsNotComputed) {
  const Tensor x = counting({8, 8});
  EXPECT_EQ(cost([&] { sum(matmul(exp(x), x)); }).launches, 0);
}

TEST_P(Fusion, ChainsThatTakeTurnsFuseApart) {
  const Tensor a = counting({5});
  const Tensor b = counting({7});
  const KernelStats spent = cost([&] {
    for (int i = 0; i < 3; ++i) {
      a += 1;
      b *= 2;
    }
  });
  EXPECT_EQ(spent.launches, 2);
  EXPECT_EQ(a[4].item<float>(), 7);
  EXPECT_EQ(b[6].item<float>(), 48);
}

TEST_P(Fusion, NewLengthsAndScalarsCompileNothing) {
  const auto step = [&](std::int64_t length, Scalar rate) {
    const Tensor x = counting({length});
    x -= rate * (x + 1);
    return sum(x).item<float>();
  };
  step(64, 0.5);
  const KernelStats spent = cost([&] {
    EXPECT_EQ(step(1, 0.25), -0.25F);
    EXPECT_EQ(step(3, 2), -9);
    EXPECT_EQ(step(1001, 1), -1001);
  });
  EXPECT_EQ(spent.compiled, 0);
}

TEST_P(Fusion, ASettingRunsEachCallAtOnce) {
  const Tensor x = counting({4});
  setenv("HEDDLE_FUSION", "0", 1);
  Tensor y;
  const KernelStats spent = cost([&] { y = (x + 1) * 2 - x; });
  unsetenv("HEDDLE_FUSION");
  EXPECT_EQ(spent.launches, 3);
  EXPECT_THAT(floats(y), ElementsAre(2, 3, 4, 5));
}

TEST_P(Fusion, CallsOnExposedStorageRunAtOnce) {
  const Tensor x = counting({4});
  ASSERT_EQ(x.data_ptr() == nullptr, device().target().backend == "webgpu");
  const std::int64_t before = device().kernel_stats().launches;
  x += 1;
  EXPECT_EQ(device().kernel_stats().launches, before + 1);
}

TEST_P(Fusion, AShiftOntoItselfReadsTheOldValues) {
  constexpr int kLength = 100000;
  const Tensor x = counting({kLength});
  x.slice(0, 1).copy_(x.slice(0, 0, -1));
  x.slice(0, 1).sub_(x.slice(0, 0, -1));
  const std::vector<float> steps = floats(x);
  EXPECT_EQ(steps[1], 0);
  EXPECT_EQ(std::count(steps.begin(), steps.end(), 1.0F), kLength - 2);
}

TEST_P(Fusion, AReadThroughAnotherViewSeesEarlierWritesOnly) {
  const Tensor x = counting({2, 2});
  const Tensor before = x.t() + 0;
  x += 10;
  const Tensor after = x.t() + x;
  x.zero_();
  EXPECT_THAT(floats(before), ElementsAre(0, 2, 1, 3));
  EXPECT_THAT(floats(after), ElementsAre(20, 23, 23, 26));
}

TEST_P(Fusion, LongAndWideChainsAreSplit) {
  std::vector<Tensor> parts;
  parts.reserve(40);
  for (int i = 0; i < 40; ++i) parts.push_back(tensor({i}, on()));
  Tensor total = zeros({1}, on(DType::i32));
  for (const Tensor& part : parts) total = total + part;
  for (int i = 0; i < 10000; ++i) total = total + 1;
  EXPECT_EQ(total.item<int>(), 780 + 10000);
}

TEST_P(Fusion, AResultThatCannotBeStoredIsLostAlone) {
  const Tensor x = counting({1});
  const Tensor huge = x.expand({std::int64_t{1} << 57}) + 1;
  const Tensor total = sum(huge);
  const Tensor other = x + 2;
  EXPECT_THROW(device().synchronize(), OutOfMemoryError);
  EXPECT_EQ(other.item<float>(), 2);
  EXPECT_THAT([&] { total.item(); }, fails_with("has no values"));
  EXPECT_EQ(total.fill_(3).item<float>(), 3);
}

TEST_P(Fusion, ThreadsShareTheQueue) {
  constexpr int kThreads = 4;
  constexpr int kSteps = 200;
  const Tensor shared = zeros({16}, on());
  std::vector<float> own(kThreads);
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (int t = 0; t < kThreads; ++t) {
    threads.emplace_back([&, t] {
      // A reduction, a library call and a read keep the mixes of the threads' calls few.
      const Tensor x = tensor({1.0F}, on()).view({1, 1});
      for (int i = 0; i < kSteps; ++i) {
        shared += 1;
        own[t] += sum(matmul(x, x)).item<float>();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_THAT(own, Each(kSteps));
  EXPECT_THAT(floats(shared), Each(kThreads * kSteps));
}

HEDDLE_ON_EACH_DEVICE(Fusion);

}  // namespace
}  // namespace heddle::test
