#include "tensor/fusion_checks.h"

namespace heddle::test {
namespace {

using testing::Each;
using FusedReductions = FusionTest;

// One step of bf16, where a sum in another order crosses a tie.
constexpr float kHalfTolerance = 0x1p-7F;

Tensor layer_norm_of(const Tensor& x, const Dims& dims) {
  const Tensor centred = x - mean(x, dims, true);
  return centred * rsqrt(mean(centred * centred, dims, true) + 1e-5);
}

TEST_P(FusedReductions, AnRmsNormIsOneKernelThatStoresOnlyItsResult) {
  const Tensor x = eighths({2, 3, 520}, DType::bf16);
  const Tensor weight = eighths({520}, DType::bf16);
  const auto norm = [&] {
    const Tensor wide = x.to(DType::f32);
    const Tensor scale = rsqrt(mean(wide * wide, {-1}) + 1e-6).unsqueeze(-1);
    return Results{(wide * scale * (1 + weight.to(DType::f32))).to(DType::bf16)};
  };
  EXPECT_EQ(launches_of(norm, kHalfTolerance), 1);
  const std::int64_t before = device().memory_stats().allocated_bytes;
  const Results kept = norm();
  device().synchronize();
  EXPECT_EQ(device().memory_stats().allocated_bytes - before, 2 * x.numel());
}

TEST_P(FusedReductions, ASoftmaxIsOneKernelAlongAnyAxis) {
  const std::pair<Shape, int> cases[] = {
      {{3, 5}, 1}, {{70, 20}, 1}, {{2, 9001}, 1}, {{3, 20, 24}, 1}, {{300, 5}, 0}};
  for (const auto& one : cases) {
    const Tensor x = eighths(one.first);
    EXPECT_EQ(launches_of([&] { return Results{softmax(x * 3, one.second)}; }), 1)
        << to_string(one.first);
  }
}

TEST_P(FusedReductions, ANormOverAxesThatAreApartOrReshapedIsOneKernel) {
  const Tensor x = eighths({4, 6, 48});
  const Tensor gain = eighths({6, 1});
  EXPECT_EQ(launches_of([&] { return Results{layer_norm_of(x, {0, 2})}; }), 1);
  const auto group_norm = [&] {
    return Results{layer_norm_of(x.view({8, 144}), {1}).view({4, 6, 48}) * gain};
  };
  EXPECT_EQ(launches_of(group_norm), 1);
}

TEST_P(FusedReductions, TheMeanAndVarianceOfATransposeAreThoseOfItsColumns) {
  const Tensor x = eighths({40, 40});
  const auto moments = [&](const Tensor& input, int dim) {
    const Tensor centre = mean(input, {dim}, true);
    return Results{centre.flatten(), mean((input - centre) * (input - centre), {dim})};
  };
  EXPECT_EQ(launches_of([&] { return moments(x.t(), 1); }), 1);
  EXPECT_EQ(launches_of([&] { return moments((x * 2).t(), 1); }), 2);
  EXPECT_THAT(floats(moments(x.t(), 1)[1]),
              testing::Pointwise(testing::FloatNear(1e-5F), floats(moments(x, 0)[1])));
  // A square's row totals have the shape of its column totals, and are not those.
  EXPECT_EQ(launches_of([&] { return Results{x - sum(x, {1})}; }), 2);
}

TEST_P(FusedReductions, SiblingsShareAKernel) {
  const Tensor x = eighths({9, 200});
  EXPECT_EQ(launches_of([&] { return Results{sum(x, {1}), amax(x, {1}), argmax(x, 1), x + 1}; }),
            1);
}

TEST_P(FusedReductions, ALongRowTakesASecondPassThatHasTheConsumers) {
  const Tensor x = eighths({150000});
  const auto totals = [&] {
    const Tensor y = x * 2;
    return Results{y, sqrt(abs(sum(y))) + 1, argmax(y)};
  };
  EXPECT_EQ(launches_of(totals), 2);
}

TEST_P(FusedReductions, ABiasGradientComesFromTheKernelOfItsInput) {
  const Tensor gradient = eighths({9000, 16}, DType::bf16);
  const auto backward = [&] {
    const Tensor input = gradient * gradient - gradient;
    return Results{input, sum(input, {0})};
  };
  EXPECT_EQ(launches_of(backward, 0), 2);
}

TEST_P(FusedReductions, ANormsBackwardPassSumsRowsAndColumnsTogether) {
  const Tensor x = eighths({70, 96});
  const Tensor gradient = eighths({70, 96});
  const Tensor weight = eighths({96});
  const Tensor squares = abs(eighths({70, 1}));
  const auto backward = [&] {
    const Tensor scale = rsqrt(squares + 1);
    const Tensor of_weight = sum(gradient * (x * scale), {0}).to(DType::f64);
    const Tensor scaled = gradient * weight;
    const Tensor of_squares = scale * scale * scale * sum(scaled * x, {1}, true) / -96;
    return Results{of_weight, scaled * scale + of_squares.expand({70, 96}) * x};
  };
  EXPECT_EQ(launches_of(backward), 2);
}

TEST_P(FusedReductions, ALongSumIsAccurateAndTheSameEachTime) {
  const std::int64_t count = device().target().backend == "check" ? 1 << 16 : 1 << 24;
  const Tensor tenths = full({1}, 0.1, on()).expand({count});
  const auto total = sum(tenths).item<float>();
  EXPECT_NEAR(total / static_cast<float>(count), 0.1, 2e-7);
  EXPECT_EQ(sum(tenths).item<float>(), total);
}

TEST_P(FusedReductions, AProductIsRoundedOnceForItsMaximumAndItsOtherUsers) {
  const Tensor x = tensor({1.1F, 1.3F, 1.7F, 1.9F, 2.3F, 2.9F}, on()).view({6, 1}).expand({6, 2});
  EXPECT_THAT(floats(softmax(x * 1.234567e20, 1)), Each(0.5));
}

TEST_P(FusedReductions, AValueIsTheSameInEverySweepAndKernel) {
  manual_seed(3);
  // The second shape's rows fit in no thread's registers.
  for (const Shape& shape :
       {Shape{64, 40}, Shape{2, device().target().backend == "check" ? 99 : 70'000}}) {
    const Tensor a = randn(shape, on()).requires_grad_();
    const Tensor b = randn(shape, on());
    const Tensor c = randn(shape, on());
    device().synchronize();
    const Tensor product = a * b;
    sum(amax(product + c, {1})).backward();
    EXPECT_EQ(count_nonzero(a.grad()).item<std::int64_t>(), shape[0]);
    const auto gaps = [&] {
      const Tensor y = a.detach() * b;
      return amax(abs(y), {1}, /*keepdim=*/true) - y;
    };
    const Tensor fused = gaps();
    EXPECT_EQ(floats(fused), floats(unfused([&] { return Results{gaps()}; })[0]));
  }
}

TEST_P(FusedReductions, AChainStaysWholeWhenTheQueueFills) {
  std::vector<Tensor> inputs(5);
  for (Tensor& input : inputs) input = eighths({2, 2});
  const auto chains = [&] {
    Results results;
    for (Tensor x : inputs) {
      for (int i = 0; i < 48; ++i) x = -x;
      results.push_back(x - amax(x, {1}, true));
    }
    return results;
  };
  EXPECT_EQ(launches_of(chains), 5);
}

HEDDLE_ON_EACH_DEVICE(FusedReductions);

}  // namespace
}  // namespace heddle::test
