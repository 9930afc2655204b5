// Epilogues of matrix products, transposed operands and packed arithmetic.
#include <heddle/runtime/autotune.h>

#include <random>

#include "support/files.h"
#include "tensor/fusion_checks.h"

namespace heddle::test {
namespace {

using FusedLayouts = FusionTest;

TEST_P(FusedLayouts, AnEpilogueRunsInTheKernelOfEverySchedule) {
  for (const auto& [tokens, dtype] :
       {std::pair{1, DType::bf16}, std::pair{9, DType::bf16}, std::pair{9, DType::f32}}) {
    const Tensor x = eighths({2, tokens, 16}, dtype);
    const Tensor weight = eighths({24, 16}, dtype);
    const Tensor bias = eighths({24}, dtype);
    const Tensor gate = eighths({2, 1, 24}, dtype);
    const Tensor residual = eighths({2, tokens, 24}, dtype);
    const auto layer = [&] {
      return Results{residual + gate * relu(linear(x, weight, bias) * 0.5)};
    };
    EXPECT_EQ(launches_of(layer, 0), 1) << tokens;
  }
}

TEST_P(FusedLayouts, AHeldProductIsStoredBesideResultsOfAnyDtype) {
  const Tensor a = eighths({7, 16}, DType::f16);
  const Tensor b = eighths({16, 8}, DType::f16);
  const auto results = [&] {
    const Tensor product = matmul(a, b);
    return Results{product, product > 0, (product + arange(56, on()).view({7, 8})).to(DType::i16)};
  };
  EXPECT_EQ(launches_of(results, 0), 1);
}

TEST_P(FusedLayouts, AWideProductKeepsItsPrecisionInAnEpilogue) {
  const Tensor a = eighths({7, 256}, DType::bf16);
  const Tensor b = eighths({256, 8}, DType::bf16);
  EXPECT_EQ(launches_of([&] { return Results{mm(a, b, DType::f32) * 3}; }, 0), 1);
  EXPECT_TRUE(equal(mm(a, b, DType::f32) * 3, mm(a.to(DType::f32), b.to(DType::f32)) * 3));
  const Tensor wide = a.to(DType::f32);
  const Tensor other = b.to(DType::f32);
  EXPECT_TRUE(equal(mm(wide, other, DType::bf16) * 3, mm(a, b) * 3));
}

TEST_P(FusedLayouts, TheHalvesOfRowsAreWrittenTogether) {
  const std::vector<Tensor> halves = eighths({5, 3, 14}, DType::f16).chunk(2, -1);
  const auto joined = [&] {
    return Results{cat({halves[0] - halves[1], halves[0] * halves[1]}, -1)};
  };
  EXPECT_EQ(launches_of(joined, 0), 1);
}

TEST_P(FusedLayouts, BlocksOfOneTensorAreReadBeforeTheyAreOverwritten) {
  std::mt19937 random(1);
  const auto below = [&](std::int64_t end) { return static_cast<std::int64_t>(random() % end); };
  for (int trial = 0; trial < 40; ++trial) {
    const Tensor whole = arange(4 * 6 * 8, on()).view({4, 6, 8});
    const Tensor expected = whole.clone();
    // The source, the destination, and the destination's twin.
    std::array blocks{whole, whole, expected};
    for (int axis = 0; axis < 3; ++axis) {
      const std::int64_t length = 2 + below(2);
      const auto cut = [&](std::span<Tensor> some) {
        const std::int64_t step = 1 + below((whole.size(axis) - 1) / (length - 1));
        const std::int64_t span = (length - 1) * step + 1;
        const std::int64_t first = below(whole.size(axis) - span + 1);
        for (Tensor& block : some) block = block.slice(axis, first, first + span, step);
      };
      cut(std::span(blocks).first(1));
      cut(std::span(blocks).last(2));
    }
    blocks[2].add_(blocks[0]);
    whole.device().synchronize();
    blocks[1].add_(blocks[0]);
    ASSERT_TRUE(equal(whole, expected)) << trial;
  }
}

TEST_P(FusedLayouts, AProductTakesNeitherHalfOfANormNorWhatItCannotIndex) {
  const Tensor a = eighths({6, 16});
  const Tensor b = eighths({16, 8});
  const Tensor heads = eighths({2, 1});
  EXPECT_EQ(launches_of([&] { return Results{softmax(matmul(a, b) * 0.25, 1)}; }), 2);
  const auto by_heads = [&] {
    const Tensor product = matmul(a, b);
    return Results{product, product.view({6, 2, 4}) * heads};
  };
  EXPECT_EQ(launches_of(by_heads), 2);
  EXPECT_EQ(launches_of([&] { return Results{matmul(a, b).add_(1).mul_(matmul(a * 2, b))}; }), 3);
}

TEST_P(FusedLayouts, TuningAProductLeavesItsEpilogueRight) {
  if (!device().target().has(Feature::serial_blocks)) GTEST_SKIP() << "one device shows it";
  const Tensor a = eighths({40, 300});
  const Tensor b = eighths({300, 40});
  const TemporaryFolder cache;
  const ScopedVariable root("HEDDLE_CACHE_DIR", cache.path());
  const ScopedVariable no_file("HEDDLE_TUNING_FILE", std::nullopt);
  autotune::reset();
  autotune::set_policy({.warm_ups = 0, .pairs = 3, .max_candidates = 1});
  autotune::set_mode(autotune::Mode::explore);
  launches_of(
      [&] {
        const Tensor product = matmul(a, b);
        return Results{product, product + 1};
      },
      0);
  const std::vector<autotune::Report> reports = autotune::reports();
  autotune::reset();
  ASSERT_EQ(reports.size(), 1);
  for (const autotune::Trial& trial : reports[0].trials)
    EXPECT_NE(trial.verdict, autotune::Verdict::wrong);
}

TEST_P(FusedLayouts, TransposedOperandsGoThroughTiles) {
  for (const auto& [rows, columns, dtype] :
       {std::tuple{72, 40, DType::bf16}, std::tuple{17, 67, DType::f32}}) {
    const Tensor across = eighths({2, columns, rows}, dtype);
    const Tensor along = eighths({2, rows, columns}, dtype);
    const std::vector<float> first = floats(across);
    std::vector<float> expected = floats(along);
    for (int i = 0; i < std::ssize(expected); ++i) {
      const int matrix = i / (rows * columns);
      expected[i] += first[(matrix * columns + i % columns) * rows + i / columns % rows];
    }
    EXPECT_EQ(floats(along + across.transpose(1, 2)), expected);
  }
}

TEST_P(FusedLayouts, ManyRowsOfAnOddLengthTakeABias) {
  if (device().target().backend == "check") GTEST_SKIP() << "too large to interpret";
  const Tensor x = eighths({1031, 1027});
  const Tensor bias = eighths({1027});
  const std::vector<float> row = floats(bias);
  std::vector<float> expected = floats(x);
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i] += row[i % row.size()];
  EXPECT_TRUE(floats(x + bias) == expected);
}

TEST_P(FusedLayouts, ALargeProductLeavesASecondResultToAnotherKernel) {
  if (device().target().backend != "cuda" || !device().target().has(Feature::tensor_copy))
    GTEST_SKIP() << "only Hopper does so";
  const Tensor a = eighths({2056, 64}, DType::bf16);
  const Tensor b = eighths({64, 2048}, DType::bf16);
  const auto both = [&] {
    const Tensor product = matmul(a, b);
    return Results{product, relu(product)};
  };
  EXPECT_EQ(launches_of(both, 0), 2);
}

TEST_P(FusedLayouts, SinglesAndDoublesAreRoundedAfterEachOperator) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor x = eighths({100}, dtype) / 3;
    const Tensor squares = x * x;
    device().synchronize();
    EXPECT_THAT(floats(-(x * x) + squares), testing::Each(0));
  }
}

TEST_P(FusedLayouts, OnlyCheapCallsAreRepeatedAlongALargeBroadcast) {
  if (device().target().backend == "check") GTEST_SKIP() << "too large to interpret";
  const Tensor x = eighths({300, 256});
  const Tensor w = eighths({256});
  EXPECT_EQ(launches_of([&] { return Results{x * (w + 1)}; }), 1);
  EXPECT_EQ(launches_of([&] { return Results{x * exp(w)}; }), 2);
}

TEST_P(FusedLayouts, HalvesAreRoundedAfterEachOperator) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    const Tensor x = (counting({67}) / 7).to(dtype);
    const auto chain = [](const Tensor& y) { return (y * y - y) * 0.3 / 1.7 + y; };
    // Strided, so that no lanes are packed.
    const Tensor spaced = empty({67, 2}, on(dtype)).select(1, 0).copy_(x);
    const Tensor expected = empty({67, 2}, on(dtype)).select(1, 0);
    device().synchronize();
    expected.copy_(chain(spaced));
    const std::vector<float> wanted = floats(expected);
    EXPECT_EQ(floats(chain(x)), wanted);
    EXPECT_EQ(launches_of([&] { return Results{chain(x)}; }, 0), 1);
  }
}

HEDDLE_ON_EACH_DEVICE(FusedLayouts);

}  // namespace
}  // namespace heddle::test
