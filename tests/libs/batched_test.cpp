#include "libs/harness.h"

namespace heddle::test {
namespace {

using enum DType;
using Batched = LibraryTest;

TEST_P(Batched, MultipliesInOneLaunch) {
  struct Case {
    DType dtype;
    std::int64_t count, m, n, k;
    Layout layout;
  };
  // The first fills a device with the largest tiles.
  const std::int64_t many = large(device().target().processors / 2 + 1, 2);
  for (const auto& [dtype, count, m, n, k, layout] : {Case{bf16, many, 66, 35, 17, Layout::dense},
                                                      {f64, 3, 19, 33, 70, Layout::padded},
                                                      {i8, 2, 5, 3, 4, Layout::dense}}) {
    const double scale = is_integer(dtype) ? 5 : 1;
    const Array a = random(dtype, {count, m, k}, layout, scale);
    const Array b = random(dtype, {n, k}, Layout::dense, scale);
    const View out = poisoned(dtype, {count, m, n}, layout);
    const std::int64_t before = device().kernel_stats().launches;
    blas::gemm_batched(stream(), out, a.view, {b.view.buffer(), {count, k, n}, {0, 1, k}});
    EXPECT_EQ(device().kernel_stats().launches, before + 1);
    std::vector<double> expected(count * m * n);
    for (std::int64_t i = 0; i < std::ssize(expected); ++i) {
      for (std::int64_t at = 0; at < k; ++at)
        expected[i] += a.values[i / n * k + at] * b.at({i % n, at});
    }
    expect_close(out, expected);
  }
}

TEST_P(Batched, RefusesWhatDoesNotFit) {
  const View a = random(f32, {2, 3, 4}).view;
  EXPECT_THAT([&] { blas::gemm_batched(stream(), poisoned(f32, {2, 3, 4}), a, a); },
              fails_with<ValueError>("are not [..., M, K]"));
  EXPECT_THAT([&] { blas::gemm_batched(stream(), poisoned(f64, {2, 3, 3}), a, a.transpose(1, 2)); },
              fails_with<ValueError>("hold f32, f32 and f64"));
}

HEDDLE_LIBRARY_TESTS(Batched);

}  // namespace
}  // namespace heddle::test
