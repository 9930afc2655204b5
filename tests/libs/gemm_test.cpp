#include <numbers>

#include "libs/blas/swiglu_backward.h"
#include "libs/products.h"
#include "libs/schedule.h"

namespace heddle::test {
namespace {

using enum DType;
using enum Layout;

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

using Gemm = ProductTest;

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

TEST_P(Gemm, TakesOtherDtypes) {
  check({f64, 19, 33, 70, padded});
  check({f64, 2, 33, 70});
  check({i8, 40, 24, 96, dense, transposed, dense, i32});
  check({f8_e4m3, 40, 24, 96, dense, dense, dense, bf16});
}

TEST_P(Gemm, MultipliesABatchInOneLaunch) {
  const std::int64_t before = device().kernel_stats().launches;
  check_batch(bf16, {3, 66, 40, 24}, dense);
  check_batch(i32, {5, 5, 3, 4}, padded);
  EXPECT_EQ(device().kernel_stats().launches, before + 2);
}

TEST_P(Gemm, SplitsK) {
  // The last of seven parts is empty.
  for (const int splits : {2, 7}) add_in_place(40, 88, 328, {.splits = splits});
}

TEST_P(Gemm, TakesEmptySizes) {
  check({f32, 0, 5, 3});
  check({f32, 5, 0, 3});
  check({f32, 2, 5, 0});
  check({bf16, 16, 16, 0});
}

TEST_P(Gemm, ScalesAndAddsABiasAndAResidualInPlace) {
  add_in_place(1, 88, 40);
  add_in_place(3, 88, 40);
  add_in_place(150, large(8456, 1032), 40);
}

TEST_P(Gemm, ReadsNoResidualWithABetaOfZero) {
  const Array a = random(f32, {9, 8});
  const Array b = random(f32, {8, 12}, transposed);
  const View out = poisoned(f32, {9, 12});
  blas::gemm(stream(), out, a.view, b.view, {.residual = out, .beta = 0});
  expect_close(out, product(a.values, b, 9));
}

TEST_P(Gemm, Activates) {
  using enum blas::Activation;
  const std::vector<std::pair<blas::Activation, double (*)(double)>> all{
      {relu, [](double x) { return std::max(x, 0.0); }},
      {gelu, [](double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); }},
      {gelu_tanh,
       [](double x) {
         return x / 2 *
                (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
       }},
      {silu, [](double x) { return x / (1 + std::exp(-x)); }}};
  // A tiled schedule's epilogue is the same code, so one activation stands for the others there.
  for (const auto& [activation, function] : all) {
    const std::int64_t m = activation == gelu_tanh ? 24 : 1;
    const Array a = random(f16, {m, 32}, dense, 2);
    const Array b = random(f16, {32, 40}, transposed);
    const View out = poisoned(f32, {m, 40});
    blas::gemm(stream(), out, a.view, b.view, {.activation = activation});
    std::vector<double> expected = product(a.values, b, m);
    std::ranges::transform(expected, expected.begin(), function);
    expect_close(out, expected);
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

TEST_P(Gemm, AddsALowRankProduct) {
  const auto run = [&](const Case& c, std::int64_t rank, Layout thin, bool swiglu, int splits = 0) {
    SCOPED_TRACE(to_string(Shape{c.m, c.n, c.k, rank, splits}));
    const Array a = random(c.dtype, {c.m, c.k}, c.a);
    const Array b = random(c.dtype, {c.k, c.n}, c.b, 0.25);
    const Array left = random(c.dtype, {c.m, rank}, c.a);
    const Array right = random(c.dtype, {rank, c.n}, thin);
    const std::int64_t columns = c.n / (swiglu ? 2 : 1);
    const View out = poisoned(c.dtype, {c.m, columns});
    blas::gemm(stream(), out, a.view, b.view,
               {.low_rank = {left.view, right.view}, .alpha = 0.5, .swiglu = swiglu},
               {.splits = splits});
    if (!runs()) return;
    const std::vector<double> first = product(a.values, b, c.m);
    const std::vector<double> second = product(left.values, right, c.m);
    const auto sum = [&](std::int64_t i) { return (first[i] + second[i]) / 2; };
    std::vector<double> expected;
    for (std::int64_t i = 0; i < c.m * columns; ++i) {
      const std::int64_t own = i / columns * c.n + i % columns;
      expected.push_back(swiglu ? sum(own) / (1 + std::exp(-sum(own))) * sum(own + columns)
                                : sum(own));
    }
    expect_close(out, expected);
  };
  // As in LoRA's forward and backward passes, with ranks of under one stage and over one.
  run({bf16, 300, large(4096, 264), 72}, 16, transposed, false);
  run({bf16, 130, 136, 200, dense, dense}, 72, dense, false);
  run({f16, 70, 256, 64}, 5, dense, true);
  run({bf16, 40, 88, 328}, 8, transposed, false, 7);
  run({bf16, 2, 90, 64}, 8, transposed, true);
  run({f32, 9, 3, 40}, 3, transposed, false);
}

TEST_P(Gemm, KeepsTheHalvesThatItGates) {
  const auto run = [&](const Case& c, int splits = 0) {
    SCOPED_TRACE(to_string(Shape{c.m, c.n, c.k, splits}));
    const Array a = random(c.dtype, {c.m, c.k});
    const Array b = random(c.dtype, {c.k, c.n}, transposed, 0.25);
    const Array bias = random(c.dtype, {c.n});
    const View out = poisoned(c.dtype, {c.m, c.n / 2});
    const View halves = poisoned(c.dtype, {c.m, c.n}, c.out);
    blas::gemm(stream(), out, a.view, b.view, {.bias = bias.view, .swiglu = true, .halves = halves},
               {.splits = splits});
    if (!runs()) return;
    std::vector<double> sums = product(a.values, b, c.m);
    for (std::int64_t i = 0; i < c.m * c.n; ++i) sums[i] += bias.values[i % c.n];
    expect_close(halves, sums);
    std::vector<double> gated;
    for (std::int64_t i = 0; i < c.m * c.n; ++i) {
      if (i % c.n < c.n / 2)
        gated.push_back(sums[i] / (1 + std::exp(-sums[i])) * sums[i + c.n / 2]);
    }
    expect_close(out, gated);
  };
  run({bf16, 130, large(16 * 1024 + 16, 400), 64}, 1);
  run({bf16, 70, 256, 64, dense, transposed, padded}, 1);
  run({bf16, 9, 48, 256}, 2);
  run({bf16, 1, 90, 64});
}

TEST_P(Gemm, DifferentiatesSwigluWithTheThinProductsAroundIt) {
  const auto run = [&](DType dtype, std::int64_t m, std::int64_t width, std::int64_t rank,
                       std::int64_t next) {
    SCOPED_TRACE(to_string(Shape{m, width, rank, next}));
    ASSERT_TRUE(blas::has_swiglu_backward(device().target(), dtype, m, width, rank, next));
    const Array halves = random(dtype, {m, 2 * width}, dense, 4);
    const Array slope = random(dtype, {m, width});
    const Array up = random(dtype, {2 * width, rank});
    const Array reduced = random(dtype, {m, rank});
    const Array thin = random(dtype, {m, next});
    const blas::SwigluGradients found{poisoned(dtype, {m, 2 * width}), poisoned(dtype, {m, rank}),
                                      poisoned(f32, {2 * width, rank}),
                                      poisoned(f32, {next, width})};
    blas::swiglu_backward(stream(), found,
                          {halves.view, slope.view, up.view, reduced.view, thin.view});
    if (!runs()) return;
    std::vector<double> slopes(2 * m * width);
    std::vector<double> h;
    for (std::int64_t i = 0; i < m * width; ++i) {
      const std::int64_t left = i + i / width * width;
      const double gate = halves.values[left];
      const double sigmoid = 1 / (1 + std::exp(-gate));
      slopes[left] =
          slope.values[i] * halves.values[left + width] * sigmoid * (1 + gate * (1 - sigmoid));
      slopes[left + width] = slope.values[i] * gate * sigmoid;
      h.push_back(gate * sigmoid * halves.values[left + width]);
    }
    expect_close(found.halves, slopes);
    expect_close(found.reduced, product(read(found.halves), up, m));
    expect_close(found.up, product(read(found.halves.transpose(0, 1)), reduced, 2 * width));
    // The kernel's own rounding of `h` cannot be read.
    const View rounded = make(dtype, {next, width}, read(found.next_down)).view;
    expect_close(rounded, product(read(thin.view.transpose(0, 1)), {slope.view, h}, next), 4);
  };
  if (!libs::has_schedule(device().target(), Schedule::hopper)) GTEST_SKIP() << "it has no kernel";
  run(bf16, large(1500, 700), large(9000, 264), 32, 16);
  run(f16, 70, 136, 64, 32);
  run(bf16, 1, 8, 5, 3);
  EXPECT_FALSE(blas::has_swiglu_backward(device().target(), bf16, 64, 64, 128, 64));
}

TEST_P(Gemm, TurnsHeadsAndAppendsThemToACache) {
  // Three heads of queries, then one of keys and one of values.
  for (const auto& [m, size] :
       {std::pair<std::int64_t, std::int64_t>{1, 12}, {4, 12}, {7, 12}, {7, 16}}) {
    const std::int64_t n = 5 * size;
    const Array a = random(f32, {m, 64});
    const Array b = random(f32, {64, n}, transposed);
    const Array bias = random(f32, {n});
    const Array angles = random(f32, {m, size});
    Array cache = random(f32, {3, 2, 4, size});
    std::vector<double> places{9, -1, 0, 12, 3, 4, 11};
    places.resize(m);
    const View out = poisoned(f32, {m, 3 * size});
    blas::gemm(
        stream(), out, a.view, b.view,
        {.bias = bias.view, .heads = {angles.view, 4, cache.view, make(i32, {m}, places).view}});

    std::vector<double> sums = product(a.values, b, m);
    for (std::int64_t i = 0; i < m * n; ++i) sums[i] += bias.values[i % n];
    std::vector<double> expected;
    for (std::int64_t row = 0; row < m; ++row) {
      for (std::int64_t column = 0; column < n; ++column) {
        const std::int64_t head = column / size;
        const std::int64_t d = column % size;
        const double* own = &sums[row * n + column];
        const double partner = d < size / 2 ? -own[size / 2] : own[-size / 2];
        const double turned = *own * angles.at({row, d % (size / 2)}) +
                              partner * angles.at({row, d % (size / 2) + size / 2});
        const auto slot = static_cast<std::int64_t>(places[row]);
        if (head < 3) {
          expected.push_back(turned);
        } else if (slot >= 0 && slot < 12) {
          cache.values[((slot / 4 * 2 + head - 3) * 4 + slot % 4) * size + d] =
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
  check({bf16, 40, 56, 128});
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
  fails(out, random(i32, {4, 4}).view, {}, "hold f32, i32 and f32");
  fails(out, random(f32, {1, 4, 4}).view, {}, "are not [..., M, K] and [..., K, N]");
  fails(out, a, {.halves = out}, "there are halves only with swiglu");
  fails(out, a, {.swiglu = true}, "the output has shape [4, 4], and must have [4, 2]");
  fails(out, a, {.low_rank = {a, random(f32, {3, 4}).view}}, "the low-rank b has shape [3, 4]");
  fails(out, a, {.low_rank = {out, a}}, "the output overlaps an input");
  fails(a, out, {}, "the output overlaps an input");
  const Device other(stream().device().name() == "cpu" ? "check" : "cpu");
  fails(out, View(other.allocate<float>(16), {4, 4}), {},
        ("b is on " + other.name() + " but the stream is on " + stream().device().name()).c_str());
  fails(out, a, {.residual = out.transpose(0, 1)}, "the output overlaps an input");
  fails(View(out.buffer(), {4, 4}, {0, 1}), a, {}, "overlap one another");
  EXPECT_THAT([&] { blas::gemm(stream(), out, a, a, {}, {.splits = -1}); },
              fails_with("cannot be split into -1 parts"));
  for (const Schedule schedule : {Schedule::hopper, Schedule::general}) {
    const bool has = std::ranges::count(tensor_core_schedules(), schedule) > 0;
    EXPECT_THAT([&] { blas::gemm(stream(), out, a, a, {}, {.schedule = schedule}); },
                fails_with<UnsupportedError>(has ? "takes f32 only with `tf32`"
                                                 : "lacks; leave it automatic"));
  }
}

HEDDLE_LIBRARY_TESTS(Gemm);

}  // namespace
}  // namespace heddle::test
