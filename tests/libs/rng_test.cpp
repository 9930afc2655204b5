#include <heddle/kernel.h>

#include <numeric>

#include "libs/harness.h"

namespace heddle::test {
namespace {

using enum DType;

class Random : public LibraryTest {
 protected:
  /// Row `i` is draw `i` of the seed.
  std::vector<double> sample(const View& logits, double temperature, double seed = 1) {
    const std::int64_t rows = logits.size(0);
    std::vector<double> draws(rows);
    std::iota(draws.begin(), draws.end(), 0);
    const View tokens = poisoned(i32, {rows});
    rng::sample(stream(), tokens, logits,
                {make(f32, {rows}, std::vector(rows, temperature)).view,
                 make(i64, {rows}, std::vector(rows, seed)).view, make(i32, {rows}, draws).view});
    return read(tokens);
  }
};

// Known answers published with the generator.
TEST_P(Random, IsPhilox) {
  const View out = poisoned(u32, {1, 4});
  const auto expect_words = [&](const std::vector<double>& words) {
    EXPECT_TRUE(!runs() || read(out) == words);
  };
  rng::philox(stream(), out, 0);
  expect_words({0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  rng::philox(stream(), out, 0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88);
  expect_words({0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
  rng::philox(stream(), out, ~0ULL, ~0ULL, ~0ULL);
  expect_words({0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
}

TEST_P(Random, AKernelOfOnesOwnDrawsTheSameAtAnyLaunchShape) {
  using namespace kernel;
  const Kernel own{"own_draws", [](In<std::int64_t> draw, Out<float> out) {
                     const rng::Philox philox(draw);
                     for (auto i : range(global_index(), out.size() / 4, global_size())) {
                       out[4 * i] = philox.uniform(i);
                       out[4 * i + 1] = philox.normal(i);
                       out[4 * i + 2] = philox.exponential(i);
                       out[4 * i + 3] = cast<float>(philox.integer(i, 1000));
                     }
                   }};
  const rng::Generator generator(device(), 5);
  generator.set_state(stream(), {7, 3});
  const rng::Draw draw = generator.next(stream());
  const View filled = poisoned(f32, {301, 4});
  rng::uniform(stream(), filled.select(1, 0), draw);
  rng::normal(stream(), filled.select(1, 1), draw);
  rng::exponential(stream(), filled.select(1, 2), draw);
  rng::integers(stream(), filled.select(1, 3), draw, 0, 1000);
  for (const int blocks : {1, 7}) {
    const View out = poisoned(f32, filled.shape());
    own.launch(stream(), {.blocks = blocks, .block = 64}, draw, Buffer<float>(out.buffer()));
    EXPECT_TRUE(!runs() || read(out) == read(filled));
  }
  EXPECT_TRUE(!runs() || generator.state() == (rng::State{7, 4}));
}

TEST_P(Random, ShufflesAndDropsOut) {
  const rng::Draw draw = rng::Generator(device(), 5).next(stream());
  const View order = poisoned(i32, {101});
  rng::permutation(stream(), order, draw);
  const View kept = make(f32, {400}, std::vector<double>(400, 3), Layout::padded).view;
  dnn::dropout(stream(), kept, kept, draw, 0.25);
  if (!runs()) return;
  std::vector<double> counting(101);
  std::iota(counting.begin(), counting.end(), 0);
  EXPECT_THAT(read(order), testing::AllOf(testing::Ne(counting), testing::WhenSorted(counting)));
  EXPECT_THAT(read(kept), testing::Each(testing::AnyOf(0, 4)));
  EXPECT_NEAR(static_cast<double>(std::ranges::count(read(kept), 0)), 100, 40);
}

TEST_P(Random, GreedySamplingTakesTheFirstLargest) {
  constexpr std::int64_t kCount = 140'001;
  std::vector<double> logits(4 * kCount, -3);
  logits[kCount - 1] = -2;
  logits[kCount + 70'000] = -0.0;
  logits[kCount + 139'000] = 0.0;
  logits[2 * kCount + 5] = NAN;
  std::fill_n(logits.begin() + 3 * kCount, kCount, -INFINITY);
  const std::vector<double> tokens = sample(make(bf16, {4, kCount}, logits).view, 0);
  if (runs()) {
    EXPECT_THAT(tokens, testing::ElementsAre(kCount - 1, 70'000, -1, -1));
  }
}

TEST_P(Random, SamplesFollowTheSoftmaxAndTheSeed) {
  const std::int64_t draws = large(20'000, 1000);
  const std::vector<double> chances{0.5, 0, 0.25, 0.2, 0.045, 0.005};
  std::vector<double> logits;
  logits.reserve(chances.size());
  for (const double chance : chances) logits.push_back(0.7 * std::log(chance));
  const View rows(make(f32, {6}, logits).view.buffer(), {draws, 6}, {0, 1});
  const std::vector<double> tokens = sample(rows, 0.7);
  if (!runs()) return;
  for (int i = 0; i < 6; ++i) {
    const double mean = chances[i] * static_cast<double>(draws);
    EXPECT_NEAR(static_cast<double>(std::ranges::count(tokens, i)), mean, 4 * std::sqrt(mean));
  }
  EXPECT_EQ(sample(rows, 0.7), tokens);
  EXPECT_NE(sample(rows, 0.7, 2), tokens);
}

TEST_P(Random, TheLargestTemperatureIsUniform) {
  const std::int64_t each = large(1000, 100);
  const View rows(make(f32, {8}, {9, 8, 7, 6, 5, 4, 3, 2}).view.buffer(), {8 * each, 8}, {0, 1});
  const std::vector<double> tokens = sample(rows, 3e38);
  for (int i = 0; runs() && i < 8; ++i) {
    EXPECT_NEAR(static_cast<double>(std::ranges::count(tokens, i)), each, 4 * std::sqrt(each));
  }
}

HEDDLE_LIBRARY_TESTS(Random);

}  // namespace
}  // namespace heddle::test
