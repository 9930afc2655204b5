// Runs products, and compares them with loops in f64.
#pragma once

#include <numeric>

#include "libs/harness.h"

namespace heddle::test {

/// Row-major `a` [m, K] times `b` [K, N].
inline std::vector<double> product(const std::vector<double>& a, const Array& b, std::int64_t m) {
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

class ProductTest : public LibraryTest {
 protected:
  struct Case {
    DType dtype;
    std::int64_t m, n, k;
    Layout a = Layout::dense;
    Layout b = Layout::transposed;
    Layout out = Layout::dense;
    std::optional<DType> out_dtype;
  };

  /// Integers span their dtype. Values for tf32 are ones that it holds. Those of fp8 are quarters,
  /// whose sums fit in the 14 bits that Hopper's tensor cores keep of them.
  Array factor(DType dtype, const Shape& shape, Layout layout, bool tf32 = false) {
    if (tf32) return make(dtype, shape, random(DType::f16, shape).values, layout);
    if (is_floating(dtype) && size_of(dtype) == 1) {
      std::vector<double> values = uniform(element_count(shape));
      for (double& value : values) value = std::round(4 * value) / 4;
      return make(dtype, shape, values, layout);
    }
    return random(dtype, shape, layout, is_integer(dtype) ? 127 : 1);
  }

  void check(const Case& c, const blas::Options& options = {}) {
    SCOPED_TRACE(std::string(to_string(c.dtype)) + to_string(Shape{c.m, c.n, c.k, options.splits}) +
                 std::string(to_string(options.schedule)));
    const Array a = factor(c.dtype, {c.m, c.k}, c.a, options.tf32);
    const Array b = factor(c.dtype, {c.k, c.n}, c.b, options.tf32);
    const View out = poisoned(c.out_dtype.value_or(c.dtype), {c.m, c.n}, c.out);
    blas::gemm(stream(), out, a.view, b.view, {}, options);
    if (runs()) expect_close(out, product(a.values, b, c.m));
  }

  void add_in_place(std::int64_t m, std::int64_t n, std::int64_t k,
                    const blas::Options& options = {}) {
    const Array a = random(DType::bf16, {m, k});
    const Array b = random(DType::bf16, {k, n}, Layout::transposed);
    const Array bias = random(DType::f32, {n});
    const Array residual = random(DType::bf16, {m, n});
    blas::gemm(stream(), residual.view, a.view, b.view,
               {.alpha = 0.5, .bias = bias.view, .residual = residual.view, .beta = -2}, options);
    if (!runs()) return;
    std::vector<double> expected = product(a.values, b, m);
    for (std::int64_t i = 0; i < m * n; ++i)
      expected[i] = 0.5 * expected[i] + bias.values[i % n] - 2 * residual.values[i];
    expect_close(residual.view, expected);
  }

  /// A batch of two axes, in which the first shares `b`.
  void check_batch(DType dtype, const std::array<std::int64_t, 4>& sizes, Layout layout,
                   const blas::Options& options = {}) {
    const auto [count, m, n, k] = sizes;
    const Array a = factor(dtype, {2, count, m, k}, layout);
    const Array b = factor(dtype, {count, n, k}, Layout::dense);
    const View out = poisoned(is_integer(dtype) ? DType::i32 : dtype, {2, count, m, n}, layout);
    blas::gemm(stream(), out, a.view, {b.view.buffer(), {2, count, k, n}, {0, n * k, 1, k}}, {},
               options);
    std::vector<double> expected(element_count(out.shape()));
    for (std::int64_t i = 0; runs() && i < std::ssize(expected); ++i) {
      const double* column = &b.values[(i / (m * n) % count * n + i % n) * k];
      expected[i] = std::inner_product(column, column + k, &a.values[i / n * k], 0.0);
    }
    expect_close(out, expected);
  }

  /// `x` [m, k] times random quantised weights [n, k], and a bias.
  void check_quantized(blas::Format format, DType dtype, const std::array<std::int64_t, 3>& sizes,
                       std::int64_t group, const blas::Options& options = {}) {
    const auto [m, n, k] = sizes;
    SCOPED_TRACE(std::string(to_string(dtype)) + to_string(Shape{m, n, k}) +
                 std::string(to_string(options.schedule)));
    const auto [weights, exact] = quantized(format, dtype, n, k, group);
    const Array x = random(dtype, {m, k});
    const Array bias = random(dtype, {n});
    const View out = poisoned(dtype, {m, n});
    blas::gemm_quantized(stream(), out, x.view, weights, {.bias = bias.view}, options);
    if (!runs()) return;
    std::vector<double> expected = product(x.values, exact, m);
    for (std::int64_t i = 0; i < m * n; ++i) expected[i] += bias.values[i % n];
    // Only the levels of NF4 are rounded.
    expect_close(out, expected, format == blas::Format::nf4 ? 3 : 1);
  }

  /// Weights [n, k] whose scales are powers of two, and their values [k, n].
  std::pair<blas::QuantizedWeights, Array> quantized(blas::Format format, DType dtype,
                                                     std::int64_t n, std::int64_t k,
                                                     std::int64_t group) {
    using enum blas::Format;
    const auto draw = [&](const Shape& shape, int first, int count) {
      std::vector<double> values = uniform(element_count(shape));
      for (double& value : values) value = first + std::floor((value + 1) / 2 * count);
      return values;
    };
    const Shape groups{n, k / group};
    const std::vector<double> codes =
        format == int8 ? draw({n, k}, -128, 256) : draw({n, k}, 0, 16);
    const std::vector<double> zeros = draw(groups, 0, format == int4 ? 16 : 1);
    std::vector<double> scales = draw(groups, format == int8 ? -9 : -5, 3);
    for (double& scale : scales) scale = std::exp2(scale);
    std::vector<double> exact(n * k);
    for (std::int64_t i = 0; i < n * k; ++i) {
      const double level = format == nf4 ? blas::kNf4Values.at(std::lround(codes[i])) : codes[i];
      exact[i % k * n + i / k] = (level - zeros[i / group]) * scales[i / group];
    }
    const View packed = poisoned(DType::u16, {n, k / (format == int8 ? 2 : 4)});
    blas::pack_codes(stream(), packed,
                     make(format == int8 ? DType::i8 : DType::u8, {n, k}, codes).view, format);
    return {{format, packed, make(format == nf4 ? DType::f32 : dtype, groups, scales).view,
             format == int4 ? make(DType::u8, groups, zeros).view : View()},
            make(DType::f32, {k, n}, exact)};
  }
};

}  // namespace heddle::test
