#include "libs/tuned.h"

namespace heddle::test {
namespace {

using enum DType;

class SparseProducts : public TuningTest<> {
 protected:
  static constexpr int kRows = 50;
  static constexpr int kColumns = 31;

  /// Empty rows, short ones and one of many tiles, with a base of 1.
  sparse::Matrix make_matrix(DType dtype) {
    std::vector<double> offsets{1};
    for (int row = 0; row < kRows; ++row)
      offsets.push_back(offsets.back() + (row == 7 ? 1500 : row % 5 * 3));
    const auto count = static_cast<std::int64_t>(offsets.back()) - 1;
    std::vector<double> columns = uniform(count);
    const Array values = random(dtype, {count}, Layout::padded);
    for (int i = 0, row = 0; i < count; ++i) {
      while (offsets[row + 1] <= i + 1) ++row;
      columns[i] = std::floor((columns[i] + 1) / 2 * kColumns) + 1;
      dense_.at(row).at(static_cast<int>(columns[i]) - 1) += values.values[i];
    }
    return {{stream(),
             {kRows, kColumns},
             {.base = 1},
             make(i64, {kRows + 1}, offsets).view,
             make(i32, {count}, columns).view},
            values.view};
  }

  /// With no `width`, by a vector.
  void check(const sparse::Matrix& a, std::int64_t width, bool transposed) {
    const std::int64_t n = std::max<std::int64_t>(width, 1);
    const Array x = random(a.values.dtype(), {transposed ? kRows : kColumns, n});
    const Array y = random(a.values.dtype(), {transposed ? kColumns : kRows, n});
    if (width == 0)
      sparse::spmv(stream(), y.view.select(1, 0), a, x.view.select(1, 0), {0.5, -2}, transposed);
    if (width > 0) sparse::spmm(stream(), y.view, a, x.view, {0.5, -2}, transposed);
    std::vector<double> expected;
    for (std::int64_t i = 0; i < std::ssize(y.values); ++i) {
      expected.push_back(-2 * y.values[i]);
      for (std::int64_t k = 0; k < x.view.size(0); ++k)
        expected.back() +=
            0.5 * (transposed ? dense_.at(k).at(i / n) : dense_.at(i / n).at(k)) * x.at({k, i % n});
    }
    expect_close(y.view, expected);
  }

 private:
  std::array<std::array<double, kColumns>, kRows> dense_{};
};

TEST_P(SparseProducts, AreScaledAndTransposed) {
  const sparse::Matrix a = make_matrix(bf16);
  for (const bool transposed : {false, true}) {
    for (const int width : {0, 16}) check(a, width, transposed);
  }
}

TEST_P(SparseProducts, AreRightWithEveryCandidate) {
  if (!GetParam().starts_with("check:0") && !GetParam().starts_with("cuda"))
    GTEST_SKIP() << "only a subgroup of 32 suits them all";
  const sparse::Matrix a = make_matrix(f32);
  for (const int width : {0, 16}) with_each_candidate([&] { check(a, width, false); });
  expect_all_others_have_run();  // The default for a vector has run untuned.
}

HEDDLE_LIBRARY_TESTS(SparseProducts);

}  // namespace
}  // namespace heddle::test
