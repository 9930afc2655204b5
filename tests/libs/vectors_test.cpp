#include "libs/products.h"

namespace heddle::test {
namespace {

using enum DType;
using enum Layout;

class Vectors : public LibraryTest {
 protected:
  /// With a stride of 3.
  Array strided(DType dtype, std::int64_t size, double scale = 1) {
    const Array column = random(dtype, {size, 1}, padded, scale);
    return {column.view.select(1, 0), column.values};
  }
};

TEST_P(Vectors, AreMultipliedByAMatrix) {
  for (const Layout layout : {dense, transposed}) {
    const Array a = random(f32, {37, 300}, layout);
    const Array x = strided(f32, 300);
    const Array y = random(f32, {37});
    blas::gemv(stream(), y.view, a.view, x.view, 2, -1);
    std::vector<double> expected = y.values;
    for (std::int64_t i = 0; i < 37; ++i)
      expected[i] =
          2 * std::inner_product(x.values.begin(), x.values.end(), &a.values[i * 300], 0.0) -
          expected[i];
    expect_close(y.view, expected);
  }
}

TEST_P(Vectors, HaveDotProducts) {
  for (const auto& [dtype, size] :
       {std::pair<DType, std::int64_t>{bf16, large(300'001, 9'001)}, {bf16, 0}, {f64, 77}}) {
    Array x = random(dtype, {size});
    for (double& value : x.values) value = std::abs(value);
    x = make(dtype, {size}, x.values);
    const View out = poisoned(dtype == f64 ? f64 : f32, {});
    blas::dot(stream(), out, x.view, x.view);
    expect_close(out,
                 {std::inner_product(x.values.begin(), x.values.end(), x.values.begin(), 0.0)});
  }
  const Array x = strided(f32, 50);
  const Array y = random(f16, {50});
  const View out = poisoned(f32, {});
  blas::dot(stream(), out, x.view, y.view);
  expect_close(out, {std::inner_product(x.values.begin(), x.values.end(), y.values.begin(), 0.0)});
}

TEST_P(Vectors, HaveNormsWhoseSquaresWouldNotFit) {
  const auto norm = [&](const View& x) {
    View out = poisoned(x.dtype(), {});
    blas::nrm2(stream(), out, x);
    return out;
  };
  for (const auto& [dtype, scale] :
       {std::pair{f32, 1.0}, {f32, 1e30}, {f32, 1e-30}, {f64, 1e140}}) {
    const Array x = random(dtype, {5000}, dense, scale);
    expect_close(
        norm(x.view),
        {std::sqrt(std::inner_product(x.values.begin(), x.values.end(), x.values.begin(), 0.0))});
  }
  expect_close(norm(make(f32, {3}, {3e30, NAN, 1}).view), {NAN});
  if (!runs()) return;
  EXPECT_DOUBLE_EQ(read(norm(make(f64, {2}, {3e300, -4e300}).view))[0], 5e300);
  EXPECT_DOUBLE_EQ(read(norm(make(f64, {2}, {3e-300, -4e-300}).view))[0], 5e-300);
  EXPECT_EQ(read(norm(make(f32, {2}, {1, -INFINITY}).view))[0], INFINITY);
}

TEST_P(Vectors, AreScaledAndAdded) {
  const Array x = strided(f16, 1001);
  const Array y = random(f32, {1001});
  blas::axpy(stream(), y.view, -3, x.view);
  blas::scal(stream(), y.view, 0.5);
  std::vector<double> expected = y.values;
  for (std::size_t i = 0; i < expected.size(); ++i)
    expected[i] = (expected[i] - 3 * x.values[i]) / 2;
  expect_close(y.view, expected);
}

TEST_P(Vectors, AreSolvedForByTriangles) {
  constexpr std::int64_t kSize = 40;
  constexpr std::int64_t kColumns = 6;
  for (const auto& [dtype, triangle] :
       {std::pair{f32, blas::Triangle{}}, {f64, {.upper = true, .unitriangular = true}}}) {
    // What must not be read is NaN.
    std::vector<double> entries = random(dtype, {2, kSize, kSize}, dense, 0.1).values;
    const Array solution = random(dtype, {2, kSize, kColumns});
    std::vector<double> sides(solution.values.size());
    for (std::int64_t i = 0; i < std::ssize(entries); ++i) {
      const std::int64_t row = i / kSize % kSize;
      const std::int64_t column = i % kSize;
      const bool inside = triangle.upper ? column >= row : column <= row;
      if (row == column) entries[i] = triangle.unitriangular ? 1 : 2;
      for (std::int64_t j = 0; inside && j < kColumns; ++j)
        sides[i / kSize * kColumns + j] +=
            entries[i] * solution.at({i / (kSize * kSize), column, j});
      if (!inside || (row == column && triangle.unitriangular)) entries[i] = NAN;
    }
    const View x = make(dtype, solution.view.shape(), sides).view;
    blas::trsm(stream(), x, make(dtype, {2, kSize, kSize}, entries).view, triangle);
    expect_close(x, solution.values);
  }
}

TEST_P(Vectors, NameWhatIsWrong) {
  const View x = random(f32, {4}).view;
  const View a = random(f32, {3, 4}).view;
  EXPECT_THAT([&] { blas::gemv(stream(), x, a, x); },
              fails_with("y has shape [4], and must have [3]"));
  EXPECT_THAT([&] { blas::dot(stream(), poisoned(f32, {}), x, x.narrow(0, 0, 3)); },
              fails_with("has shape [3], and must have [4]"));
  EXPECT_THAT([&] { blas::scal(stream(), random(i32, {4}).view, 2); }, fails_with("i32"));
  EXPECT_THAT([&] { blas::trsm(stream(), a, a, {}); },
              fails_with("a has shape [3, 4], and must have [3, 3]"));
}

HEDDLE_LIBRARY_TESTS(Vectors);

}  // namespace
}  // namespace heddle::test
