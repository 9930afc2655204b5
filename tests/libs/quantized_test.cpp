#include "libs/products.h"

namespace heddle::test {
namespace {

using enum DType;
using enum blas::Format;
using Quantized = ProductTest;

TEST_P(Quantized, MultipliesWithoutTensorCores) {
  const blas::Options plain{.schedule = Schedule::plain};
  check_quantized(int4, bf16, {1, 37, 1152}, 128, plain);
  check_quantized(int8, f16, {3, 20, 96}, 96, plain);
  check_quantized(nf4, f32, {2, 37, 320}, 64, plain);
  check_quantized(int4, f32, {30, 37, 288}, 96, plain);
}

TEST_P(Quantized, DecodesExactly) {
  for (const blas::Format format : {int4, int8, nf4}) {
    const auto [weights, exact] = quantized(format, f16, 7, 192, 64);
    const View out = poisoned(f32, {7, 192});
    blas::dequantize(stream(), out, weights);
    if (runs()) {
      EXPECT_EQ(read(out.transpose(0, 1)), exact.values);
    }
  }
}

TEST_P(Quantized, TakesTheFusionsOfDecoding) {
  constexpr std::int64_t kHalf = 20;
  const auto [weights, exact] = quantized(int4, bf16, 2 * kHalf, 256, 128);
  const Array x = random(bf16, {1, 256});
  const Array residual = random(bf16, {1, kHalf});
  blas::gemm_quantized(stream(), residual.view, x.view, weights,
                       {.swiglu = true, .residual = residual.view});
  const std::vector<double> sums = product(x.values, exact, 1);
  std::vector<double> expected = residual.values;
  for (std::int64_t i = 0; i < kHalf; ++i)
    expected[i] += sums[i] / (1 + std::exp(-sums[i])) * sums[kHalf + i];
  expect_close(residual.view, expected);
}

HEDDLE_LIBRARY_TESTS(Quantized);

}  // namespace
}  // namespace heddle::test
