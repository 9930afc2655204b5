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

// The values of the blocks are held against the gguf package's in the Python tests.
TEST_P(Quantized, MultipliesGgufBlocksByEachSchedule) {
  struct Blocks {
    blas::Format format;
    std::int64_t k, bytes, columns;
  };
  // The first has so many columns that a block of a few rows takes two strips.
  for (const Blocks& c : {Blocks{q5_1, 96, 72, 64L * device().target().processors + 20},
                          Blocks{q6_k, 768, 630, 24}, Blocks{q4_k, 5632, 3168, 24}}) {
    // With each odd byte below 16, every f16 is small and finite.
    std::vector<double> bytes = uniform(c.columns * c.bytes);
    for (std::size_t i = 0; i < bytes.size(); ++i)
      bytes[i] = std::floor((bytes[i] + 1) * (i % 2 == 0 ? 128 : 8));
    const blas::QuantizedWeights weights{
        c.format, poisoned(u16, {c.columns, blas::packed_row_size(c.format, c.k)})};
    blas::pack_blocks(stream(), weights.codes, make(u8, {c.columns, c.bytes}, bytes).view,
                      c.format);
    const auto decoded = [&](DType dtype) {
      const View view = poisoned(dtype, {c.columns, c.k});
      blas::dequantize(stream(), view, weights);
      return Array{view.transpose(0, 1),
                   runs() ? read(view.transpose(0, 1)) : std::vector<double>()};
    };
    const Array exact = decoded(f32);
    const Array rounded = decoded(bf16);
    for (const std::int64_t rows : {2, 20}) {
      const Array x = random(bf16, {rows, c.k});
      const View out = poisoned(bf16, {rows, c.columns});
      blas::gemm_quantized(stream(), out, x.view, weights);
      // A GPU's tiles round each weight.
      const bool rounds = rows > 4 && !device().target().has(Feature::serial_blocks);
      if (runs()) expect_close(out, product(x.values, rounds ? rounded : exact, rows));
    }
  }
}

HEDDLE_LIBRARY_TESTS(Quantized);

}  // namespace
}  // namespace heddle::test
