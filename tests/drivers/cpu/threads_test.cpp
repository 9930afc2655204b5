// What the threads of a block do together, when they are the lanes of vectors.
#include <numeric>

#include <heddle/kernel.h>

#include "drivers/cpu/toolchains.h"
#include "support/errors.h"

namespace heddle {
namespace {

using namespace kernel;

class Threads : public test::OnEachToolchain {
 protected:
  template <class T>
  Buffer<T> counting(int count) const {
    std::vector<T> values;
    values.reserve(count);
    for (int i = 0; i < count; ++i) values.push_back(static_cast<T>(i));
    return device().upload(values);
  }
};

TEST_P(Threads, ExchangeWithinSubgroupsOfWhichTheLastIsPartial) {
  const int width = device().target().subgroup_size;
  const int threads = 2 * width + width / 2;
  const Kernel exchange{"exchange", {.block = threads}, [](Val<int> one, Out<int> out) {
                          const auto t = thread_index();
                          const auto square = t * t;
                          const auto partner = lane_index() ^ one;
                          const auto lowest = subgroup_reduce(cast<float>(t) + 1, Combine::min);
                          out.store(8 * t,
                                    concatenate({shuffle_xor(square, 1), shuffle_xor(square, one),
                                                 shuffle(square, partner), shuffle(square, one),
                                                 cast<int>(ballot(t % 3 == 0)), subgroup_reduce(t),
                                                 cast<int>(lowest), subgroup_index()}));
                        }};
  const auto out = device().allocate<int>(8 * threads);
  exchange.launch(device().stream(), {.blocks = 1}, 1, out);
  std::vector<int> expected;
  for (int t = 0; t < threads; ++t) {
    const int first = t / width * width;
    int votes = 0;
    int sum = 0;
    for (int other = first; other < std::min(first + width, threads); ++other) {
      votes |= (other % 3 == 0 ? 1 : 0) << (other - first);
      sum += other;
    }
    const int swapped = (t ^ 1) * (t ^ 1);
    expected.insert(expected.end(), {swapped, swapped, swapped, (first + 1) * (first + 1), votes,
                                     sum, first + 1, t / width});
  }
  EXPECT_EQ(out.download(), expected);
}

TEST_P(Threads, HoldShortVectorsAndRegistersAcrossBarriers) {
  constexpr int kThreads = 21;
  const Kernel rotate{"rotate", {.block = kThreads}, [](In<BFloat16> x, Out<float> y) {
                        const auto t = thread_index();
                        const auto shared = Shared<std::uint32_t>::dynamic();
                        const Registers sums({DType::f32, 8}, 2);
                        sums.set(0, cast(x.load(8 * t, 8), DType::f32));
                        for (auto round : range(2)) {
                          shared.store(4 * t, bitcast(x.load(8 * t, 8), {DType::u32, 4}));
                          barrier();
                          const Value words = shared.load((t + round + 1) % kThreads * 4, 4);
                          sums.set(
                              1, sums.get(1) + cast(bitcast(words, {DType::bf16, 8}), DType::f32));
                          barrier();
                        }
                        y.store(8 * t, sums.get(0) + sums.get(1), {.when = t != 5});
                      }};
  const auto y = device().upload(std::vector<float>(8 * kThreads));
  rotate.launch(device().stream(), {.blocks = 1, .shared_bytes = 16 * kThreads},
                counting<BFloat16>(8 * kThreads), y);
  std::vector<float> expected;
  for (int i = 0; i < 8 * kThreads; ++i) {
    const int sum = i + (i + 8) % (8 * kThreads) + (i + 16) % (8 * kThreads);
    expected.push_back(i / 8 == 5 ? 0 : static_cast<float>(sum));
  }
  EXPECT_EQ(y.download(), expected);
}

TEST_P(Threads, UpdateAtomicallyFromEveryCore) {
  constexpr int kCount = 100'001;
  const Kernel tally{"tally", [](InOut<float> sums, InOut<std::int64_t> most) {
                       const auto i = global_index();
                       if_(i < kCount, [&] {
                         sums.atomic_add(i % 2, 1);
                         most.atomic_max(0, i);
                         most.atomic_add(1, i);
                       });
                     }};
  const auto sums = device().upload(std::vector<float>(2));
  const auto most = device().upload(std::vector<std::int64_t>(2));
  tally.launch(device().stream(), {.threads = kCount}, sums, most);
  EXPECT_EQ(sums.download(), (std::vector<float>{50'001, 50'000}));
  EXPECT_EQ(most.download(), (std::vector<std::int64_t>{100'000, 5'000'050'000}));
}

TEST_P(Threads, TouchNoMemoryWhereNoneIsActive) {
  const Kernel guarded{"guarded", [](Val<std::int64_t> wild, InOut<int> x) {
                         if_(thread_index() < x.size() - 100, [&] { x[wild] = x[wild + 1]; });
                         // Thread 0 wraps to an index far out of range, and the others must not
                         // follow it.
                         const auto before =
                             cast<std::int64_t>(cast<std::uint32_t>(thread_index()) - 1U);
                         if_(before < x.size(), [&] { x[before] += 1; });
                       }};
  const auto x = counting<int>(3);
  guarded.launch(device().stream(), {.blocks = 1}, std::int64_t{1} << 50, x);
  EXPECT_EQ(x.download(), (std::vector{1, 2, 3}));
}

TEST_P(Threads, MustAllReachABarrier) {
  const Kernel split{"split", [] { if_(thread_index() < 7, [] { barrier(); }); }};
  EXPECT_THAT([&] { split.launch(device().stream(), {.blocks = 1}); },
              test::fails_with<UnsupportedError>("threads_test.cpp"));
}

HEDDLE_ON_EACH_TOOLCHAIN(Threads);

}  // namespace
}  // namespace heddle
