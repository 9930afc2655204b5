// The types of shifts, variables as members, and building vectors.
#include <array>

#include "common.h"

namespace heddle::kernel {
namespace {

using Values = test::OnEachDevice;
using std::int64_t;
using std::uint64_t;
using std::uint8_t;
using test::counting;
using test::zeros;

template <class A, class C>
using Shifted = decltype(std::declval<A>() << std::declval<C>());
static_assert(std::is_same_v<Shifted<Val<uint8_t>, Var<int>>, Val<uint8_t>>);
static_assert(std::is_same_v<Shifted<Val<int>, Val<Vec<int64_t, 2>>>, Val<Vec<int, 2>>>);
static_assert(std::is_same_v<Shifted<unsigned long long, Val<int>>, Val<uint64_t>>);
static_assert(std::is_same_v<Shifted<int, Val<int64_t>>, Val<int64_t>>);
static_assert(std::is_same_v<Shifted<int, Val<uint8_t>>, Val<int>>);
static_assert(std::is_same_v<Shifted<Val<int>, Value>, Value>);

TEST_P(Values, AShiftHasTheTypeOfItsLeftSide) {
  const Kernel kernel{"shifts", {.block = 64}, [](Out<int64_t> masks, Out<unsigned> bits) {
                        const auto t = thread_index();
                        masks[t] = (1LL << t) - 1;
                        masks[t + 64] = 1LL << Value(t);
                        masks[t + 128] = 1 << cast<uint8_t>(t & 15);
                        Var<unsigned> top = 0x80000000U;
                        top >>= global_index();
                        bits[t] = top ^ (0xffU << t);
                        bits[t] <<= cast<uint8_t>(t & 1);
                      }};
  const auto masks = zeros<int64_t>(device(), 192);
  const auto bits = zeros<unsigned>(device(), 64);
  kernel.launch(stream(), {.blocks = 1}, masks, bits);
  std::vector<int64_t> expected_masks(192);
  std::vector<unsigned> expected_bits(64);
  for (int t = 0; t < 64; ++t) {
    expected_masks[t] = static_cast<int64_t>((1ULL << t) - 1);
    expected_masks[t + 64] = static_cast<int64_t>(1ULL << t);
    expected_masks[t + 128] = 1 << (t & 15);
    expected_bits[t] = ((0x80000000U >> t % 32) ^ (0xffU << t % 32)) << (t & 1);
  }
  EXPECT_EQ(masks.download(), expected_masks);
  EXPECT_EQ(bits.download(), expected_bits);
}

TEST_P(Values, VariablesStartAtZeroAndAreAssignedAsMembers) {
  struct Pair {
    Var<int> low;
    Var<int> high;
  };
  const Kernel kernel{"fibonacci", {.block = 1}, [](Val<int> trips, Out<int> out) {
                        Pair pair{0, 1};
                        std::array<Var<int>, 2> sums;
                        for (auto i : range(trips)) {
                          pair = Pair{pair.high, pair.low + pair.high};
                          sums[0] += i;
                          std::swap(sums[0], sums[1]);
                        }
                        out.store(0, make_vector<int>({pair.low, pair.high, sums[0], sums[1]}));
                      }};
  const auto out = zeros<int>(device(), 4);
  kernel.launch(stream(), {.blocks = 1}, 10, out);
  EXPECT_EQ(out.download(), (std::vector{55, 89, 20, 25}));
}

TEST_P(Values, VectorsAreMadeAndChangedLaneByLane) {
  const Kernel kernel{"lanes", {.block = 1}, [](InOut<float> x) {
                        const Val<Vec<float, 4>> made = make_vector<float>({x[3], 7, x[1], 0.5});
                        x.store(0, with_lane(made, 2, x[2] * 10));
                      }};
  const auto x = device().upload(counting<float>(4));
  kernel.launch(stream(), {.blocks = 1}, x);
  EXPECT_EQ(x.download(), (std::vector<float>{3, 7, 20, 0.5}));
}

TEST_P(Values, SizesMayBeUnsignedHostNumbers) {
  const std::size_t count = 5;
  const Kernel kernel{"sizes", {.block = 1}, [=](InOut<int> x) {
                        const auto copy = Shared<int>::dynamic();
                        x.prefetch(0, 4);
                        for (auto i : range(count)) copy[i] = x[i];
                        for (auto i : range(copy.size())) x[i] = copy[count - 1 - i];
                      }};
  const auto x = device().upload(counting<int>(5));
  kernel.launch(stream(), {.blocks = 1, .shared_bytes = x.size() * sizeof(int)}, x);
  EXPECT_EQ(x.download(), (std::vector{4, 3, 2, 1, 0}));
}

TEST_P(Values, ArraysAreSwappedWhereThatMeansWhatItSays) {
  const Kernel kernel{"swaps", {.block = 1}, [](InOut<int> x) {
                        for (auto i : range(2)) {
                          InOut<int> from = Local<int>(1);
                          InOut<int> to = Local<int>(1);
                          from[0] = x[i];
                          for (int step = 0; step < 3; ++step) {
                            to[0] = from[0] * 2;
                            std::swap(from, to);
                          }
                          x[i] = from[0];
                        }
                      }};
  const auto x = device().upload(std::vector{1, 5});
  kernel.launch(stream(), {.blocks = 1}, x);
  EXPECT_EQ(x.download(), (std::vector{8, 40}));
}

TEST_P(Values, ABranchMayBeEmptyOnOneTarget) {
  const Kernel kernel{"optional", {.block = 1}, [](InOut<int> x) {
                        if_(x[0] == 0, [] {
                          if (target().has(Feature::clusters)) fence();
                        });
                        x[0] = 1;
                      }};
  const auto x = zeros<int>(device(), 1);
  kernel.launch(stream(), {.blocks = 1}, x);
  EXPECT_EQ(x.download(), std::vector{1});
}

HEDDLE_ON_EACH_DEVICE(Values);

}  // namespace
}  // namespace heddle::kernel
