#include "libs/harness.h"

namespace heddle::test {
namespace {

using enum DType;
using enum Layout;

std::vector<double> product(const std::vector<double>& a, const Array& b, std::int64_t m) {
  const std::int64_t k = b.view.size(0);
  const std::int64_t n = b.view.size(1);
  std::vector<double> sums(m * n);
  for (std::int64_t i = 0; i < m; ++i) {
    for (std::int64_t p = 0; p < k; ++p) {
      const double x = a[i * k + p];
      const double* row = b.values.data() + p * n;
      double* out = sums.data() + i * n;
      for (std::int64_t j = 0; j < n; ++j) out[j] += x * row[j];
    }
  }
  return sums;
}

std::vector<double> normalized(const Array& a, const Array& weight, double epsilon) {
  const std::int64_t k = a.view.size(1);
  std::vector<double> result = a.values;
  for (std::int64_t i = 0; i < a.view.size(0); ++i) {
    double squares = 0;
    for (std::int64_t p = 0; p < k; ++p) squares += a.at({i, p}) * a.at({i, p});
    for (std::int64_t p = 0; p < k; ++p)
      result[i * k + p] *= weight.values[p] / std::sqrt(squares / static_cast<double>(k) + epsilon);
  }
  return result;
}

class Gemm : public LibraryTest {
 protected:
  struct Case {
    DType dtype;
    std::int64_t m, n, k;
    Layout a = dense;
    Layout b = transposed;
    Layout out = dense;
    std::optional<DType> out_dtype;
  };

  void check(const Case& c) {
    SCOPED_TRACE(std::string(to_string(c.dtype)) + to_string(Shape{c.m, c.n, c.k}));
    const Array a = random(c.dtype, {c.m, c.k}, c.a);
    const Array b = random(c.dtype, {c.k, c.n}, c.b);
    const View out = poisoned(c.out_dtype.value_or(c.dtype), {c.m, c.n}, c.out);
    blas::gemm(stream(), out, a.view, b.view);
    if (runs()) expect_close(out, product(a.values, b, c.m));
  }
};

TEST_P(Gemm, TakesEveryLayout) {
  for (const Layout a : {dense, transposed}) {
    for (const Layout b : {dense, transposed}) check({bf16, 136, 72, 200, a, b});
  }
  check({f16, 67, 131, 45, padded, padded, padded});
  check({f32, 70, 90, 33, dense, dense, transposed});
  check({f16, 40, 77, 64, dense, transposed, padded, f32});
}

// Enough tiles for each width, for clusters, and for a resident block to take several.
TEST_P(Gemm, TakesManyTiles) {
  check({bf16, 500, large(4100, 760), 72});
  check({f16, 2200, large(3800, 200), 8, dense, dense});
  check({bf16, large(1024, 256), large(4096, 512), 16, transposed, transposed, dense, f32});
  check({bf16, 130, 40, 1000});
}

TEST_P(Gemm, TakesAFewRows) {
  for (const std::int64_t k : {8, 576, 2048, 14336, 20000}) check({bf16, 1, 37, k});
  check({f16, 3, 300, 1536, dense, transposed, dense, f32});
  check({f32, 4, 50, 577, transposed});
  check({bf16, 2, 9, 64, padded});
  check({f32, 1, 70, 33, dense, dense});
}

TEST_P(Gemm, TakesEmptySizes) {
  check({f32, 0, 5, 3});
  check({f32, 5, 0, 3});
  check({f32, 2, 5, 0});
  check({bf16, 16, 16, 0});
}

TEST_P(Gemm, ScalesAndAddsABiasAndAResidualInPlace) {
  for (const std::int64_t m : {1, 3, 150}) {
    const std::int64_t n = m == 150 ? large(8456, 1032) : 88;
    const Array a = random(bf16, {m, 40});
    const Array b = random(bf16, {40, n}, transposed);
    const Array bias = random(f32, {n});
    const Array residual = random(bf16, {m, n});
    blas::gemm(stream(), residual.view, a.view, b.view,
               {.alpha = 0.5F, .bias = bias.view, .residual = residual.view});
    std::vector<double> expected = product(a.values, b, m);
    for (std::int64_t i = 0; i < m * n; ++i)
      expected[i] = 0.5 * expected[i] + bias.values[i % n] + residual.values[i];
    expect_close(residual.view, expected);
  }
}

TEST_P(Gemm, NormalizesAndGates) {
  for (const auto& [dtype, m, k] :
       {std::tuple{f32, 1, 96}, {bf16, 2, 4096}, {f16, 1, 9000}, {f32, 21, 96}}) {
    constexpr std::int64_t kHalf = 45;
    const Array a = random(dtype, {m, k});
    const Array b = random(dtype, {k, 2 * kHalf}, transposed, 4 / std::sqrt(k));
    const Array weight = random(dtype, {k});
    const View out = poisoned(dtype, {m, kHalf});
    blas::gemm(stream(), out, a.view, b.view,
               {.norm_weight = weight.view, .norm_epsilon = 0.01F, .swiglu = true});
    const std::vector<double> sums = product(normalized(a, weight, 0.01), b, m);
    std::vector<double> expected;
    for (std::int64_t i = 0; i < m * kHalf; ++i) {
      const double gate = sums[i + i / kHalf * kHalf];
      expected.push_back(gate / (1 + std::exp(-gate)) * sums[i + i / kHalf * kHalf + kHalf]);
    }
    expect_close(out, expected);
  }
}

TEST_P(Gemm, TurnsHeadsAndAppendsThemToACache) {
  // Three heads of queries, then one of keys and one of values.
  constexpr std::int64_t kSize = 12;
  constexpr std::int64_t kN = 5 * kSize;
  for (const std::int64_t m : {1, 4, 7}) {
    const Array a = random(f32, {m, 64});
    const Array b = random(f32, {64, kN}, transposed);
    const Array bias = random(f32, {kN});
    const Array angles = random(f32, {m, kSize});
    Array cache = random(f32, {3, 2, 4, kSize});
    std::vector<double> places{9, -1, 0, 12, 3, 4, 11};
    places.resize(m);
    const View out = poisoned(f32, {m, 3 * kSize});
    blas::gemm(
        stream(), out, a.view, b.view,
        {.bias = bias.view, .heads = {angles.view, 4, cache.view, make(i32, {m}, places).view}});

    std::vector<double> sums = product(a.values, b, m);
    for (std::int64_t i = 0; i < m * kN; ++i) sums[i] += bias.values[i % kN];
    std::vector<double> expected;
    for (std::int64_t row = 0; row < m; ++row) {
      for (std::int64_t column = 0; column < kN; ++column) {
        const std::int64_t head = column / kSize;
        const std::int64_t d = column % kSize;
        const double* own = &sums[row * kN + column];
        const double partner = d < kSize / 2 ? -own[kSize / 2] : own[-kSize / 2];
        const double turned = *own * angles.at({row, d % (kSize / 2)}) +
                              partner * angles.at({row, d % (kSize / 2) + kSize / 2});
        const auto slot = static_cast<std::int64_t>(places[row]);
        if (head < 3) {
          expected.push_back(turned);
        } else if (slot >= 0 && slot < 12) {
          cache.values[((slot / 4 * 2 + head - 3) * 4 + slot % 4) * kSize + d] =
              head == 3 ? turned : *own;
        }
      }
    }
    expect_close(out, expected);
    expect_close(cache.view, cache.values);
  }
}

TEST_P(Gemm, CompilesNothingForNewSizesOfOneClass) {
  check({bf16, 24, 64, 64});
  const KernelStats before = device().kernel_stats();
  check({bf16, 100, 200, 128});
  EXPECT_EQ(device().kernel_stats().compiled + device().kernel_stats().from_disk,
            before.compiled + before.from_disk);
}

TEST_P(Gemm, NamesWhatIsWrong) {
  const View a = random(f32, {4, 4}).view;
  const View out = poisoned(f32, {4, 4});
  const auto fails = [&](const View& to, const View& b, const blas::Fusion& fusion,
                         const char* message) {
    EXPECT_THAT([&] { blas::gemm(stream(), to, a, b, fusion); }, fails_with(message));
  };
  fails(out, random(f32, {5, 4}).view, {}, "the inner sizes 4 and 5 differ");
  fails(out, random(i32, {4, 4}).view, {}, "b holds i32, and must hold f32 or f16 or bf16");
  fails(out, a, {.swiglu = true}, "the output has shape [4, 4], and must have [4, 2]");
  fails(a, out, {}, "the output overlaps an input");
  fails(out, a, {.residual = out.transpose(0, 1)}, "the output overlaps an input");
  fails(View(out.buffer(), {4, 4}, {0, 1}), a, {}, "overlap one another");
}

HEDDLE_LIBRARY_TESTS(Gemm);

}  // namespace
}  // namespace heddle::test
