// Variables, branches, loops and launches.
#include "common.h"

namespace heddle::kernel {
namespace {

using Control = test::OnEachDevice;
using test::tabulate;

constexpr int kThreads = 40;  // No whole number of subgroups.

/// Expects that thread `t` computes `host(t)`.
void expect_same(const Device& device, const std::function<Val<int>(Val<int>)>& traced,
                 const std::function<double(int)>& host) {
  const Kernel kernel{"each", {.block = kThreads}, [&](Out<int> out) {
                        const auto t = thread_index();
                        const auto result = traced(t);
                        out[t] = result;
                      }};
  const auto out = device.allocate<int>(kThreads);
  kernel.launch(device.stream(), {.blocks = 1}, out);
  EXPECT_EQ(out.download(), tabulate<int>(kThreads, host));
}

TEST_P(Control, VariablesAreCopiedAndReadAsSnapshots) {
  expect_same(
      device(),
      [](Val<int> t) {
        Var<int> a = t;
        Var<int> copy = a;
        const Val<int> before = a;
        a += 3;
        copy *= 2;
        return a * 10000 + copy * 100 + before;
      },
      [](int t) { return (t + 3) * 10000 + 2 * t * 100 + t; });
}

TEST_P(Control, BranchesAndLoopsNest) {
  expect_same(
      device(),
      [](Val<int> t) -> Val<int> {
        Var<int> sum = 0;
        for (auto i : range(t)) {
          if_(
              i % 3 == 0,
              [&] {
                for (auto j : range(i, t, 2).unroll(2)) sum += j;
              },
              [&] { if_(t > 20, [&] { sum -= i; }); });
        }
        return sum;
      },
      [](int t) {
        int sum = 0;
        for (int i = 0; i < t; ++i) {
          for (int j = i; i % 3 == 0 && j < t; j += 2) sum += j;
          if (i % 3 != 0 && t > 20) sum -= i;
        }
        return sum;
      });
}

TEST_P(Control, AnUnrolledRangeTakesAnyStepAtRunTime) {
  const Kernel kernel{"steps", {.block = 1}, [](Val<int> begin, Val<int> step, Out<int> out) {
                        Var<int> trips = 0;
                        for (auto i : range(begin, 0, step).unroll(4)) {
                          out[1] = i;
                          trips += 1;
                        }
                        out[0] = trips;
                      }};
  const auto trips_and_last = [&](int begin, int step) {
    const auto out = zeros<int>(device(), 2);
    kernel.launch(stream(), {.blocks = 1}, begin, step, out);
    return out.download();
  };
  EXPECT_EQ(trips_and_last(-20, 3), (std::vector{7, -2}));
  // Four of these steps do not fit in the counter.
  EXPECT_EQ(trips_and_last(-2'000'000'000, 600'000'000), (std::vector{4, -200'000'000}));
  EXPECT_EQ(trips_and_last(-(1 << 30) - 1, 1 << 30), (std::vector{2, -1}));
}

TEST_P(Control, WhileRunsEachThreadItsOwnNumberOfTimes) {
  expect_same(
      device(),
      [](Val<int> t) -> Val<int> {
        Var<int> n = t + 1;
        Var<int> steps = 0;
        while_([&] { return n != 1; },
               [&] {
                 n = select(n % 2 == 0, n / 2, 3 * n + 1);
                 steps += 1;
               });
        return steps;
      },
      [](int t) {
        int steps = 0;
        for (int n = t + 1; n != 1; n = n % 2 == 0 ? n / 2 : 3 * n + 1) ++steps;
        return steps;
      });
}

TEST_P(Control, CarriedValuesCanSwap) {
  expect_same(
      device(),
      [](Val<int> t) {
        Var<int> a = 1;
        Var<int> b = 2;
        const auto swap = [&] {
          const Val<int> old = a;
          a = b;
          b = old;
        };
        for ([[maybe_unused]] auto i : range(t)) swap();
        for ([[maybe_unused]] auto i : range(block_count() * 3)) swap();
        Var<int> left = t / 2;
        while_([&] { return left > 0; },
               [&] {
                 swap();
                 left -= 1;
               });
        return a * 10 + b;
      },
      [](int t) { return (t + 3 + t / 2) % 2 == 0 ? 12 : 21; });
}

TEST_P(Control, RegisterArraysStartAtZeroAndAreCarried) {
  expect_same(
      device(),
      [](Val<int> t) {
        const Registers sums(DType::i32, 3);
        for (auto i : range(t)) {
          for (int r = 0; r < 2; ++r) if_(i % 2 == r, [&] { sums.set(r, sums.get(r) + 1); });
        }
        return Val<int>(sums.get(0) * 100 + sums.get(1) + sums.get(2));
      },
      [](int t) { return (t + 1) / 2 * 100 + (t >> 1); });
}

TEST_P(Control, AValueIsAssignedToTypedVariablesAndElements) {
  const Kernel kernel{"assign", {.block = 1}, [](InOut<float> x) {
                        const Value two = constant(DType::f32, 2);
                        Var<float> sum = two;
                        sum *= two;
                        ++sum;
                        x[0] = two;
                        x[0] += two;
                        x[1] = sum;
                        x.atomic_add(1, two);
                      }};
  const auto x = device().allocate<float>(2);
  kernel.launch(stream(), {.blocks = 1}, x);
  EXPECT_EQ(x.download(), (std::vector<float>{4, 7}));
}

TEST_P(Control, TheDefaultBlockFollowsTheAxesGivenAndNotTheirSizes) {
  const Kernel kernel{"width", [](Out<int> out) {
                        out.store(0, block_size(),
                                  {.when = global_index(0) + global_index(1) == 0});
                      }};
  const auto width = [&](const Extent& threads) {
    const auto out = device().allocate<int>(1);
    kernel.launch(stream(), {.threads = threads}, out);
    return out.download()[0];
  };
  EXPECT_EQ(width(40), 256);
  EXPECT_EQ(width({40, 1}), 16);
}

TEST_P(Control, LaunchesHaveThreeAxes) {
  const Kernel kernel{
      "axes", [](InOut<std::int64_t> out) {
        const auto place =
            (global_index(2) * global_size(1) + global_index(1)) * global_size(0) + global_index(0);
        out[place] +=
            block_index(2) * 1000 + block_index(1) * 100 + thread_index(1) * 10 + thread_index(2);
      }};
  const auto out = test::zeros<std::int64_t>(device(), 8 * 6 * 4);
  kernel.launch(stream(), {.threads = {7, 5, 4}, .block = {4, 3, 2}}, out);
  EXPECT_EQ(out.download(), tabulate<std::int64_t>(8 * 6 * 4, [](int i) {
              const int y = i / 8 % 6;
              const int z = i / 48;
              return z / 2 * 1000 + y / 3 * 100 + y % 3 * 10 + z % 2;
            }));
}

TEST_P(Control, OneTraceServesEveryLengthAndNoneServesAnEmptyLaunch) {
  int traces = 0;
  const Kernel fill{"fill", [&](Val<float> value, Out<float> out) {
                      ++traces;
                      if_(global_index() < out.size(), [&] { out[global_index()] = value; });
                    }};
  const KernelStats before = device().kernel_stats();
  fill.launch(stream(), {.threads = 0}, 1.0f, device().allocate<float>(0));
  EXPECT_EQ(traces, 0);
  for (const int length : {1, 255, 257, 10000}) {
    const auto out = device().allocate<float>(length);
    fill.launch(stream(), {.threads = length}, length, out);
    EXPECT_EQ(out.download(), std::vector<float>(length, static_cast<float>(length)));
  }
  const KernelStats after = device().kernel_stats();
  EXPECT_EQ(traces, 1);
  EXPECT_EQ(after.compiled + after.from_disk, before.compiled + before.from_disk + 1);
  EXPECT_EQ(after.launches, before.launches + 4);
}

HEDDLE_ON_EACH_DEVICE(Control);

}  // namespace
}  // namespace heddle::kernel
