#include "libs/products.h"

namespace heddle::test {
namespace {

using enum DType;
using enum Layout;

class Grouped : public ProductTest {
 protected:
  static constexpr std::int64_t kTotal = 200;
  static constexpr std::int64_t kGroups = 5;
  static constexpr std::int64_t kM = 24;
  static constexpr std::int64_t kN = 40;

  /// Two groups are empty, and ten places are in none.
  const std::vector<double> ends{0, 3, 3, 141, 190};
  View offsets() const { return make(i32, {kGroups}, ends).view; }
  std::int64_t group_of(std::int64_t place) const {
    return std::ranges::upper_bound(ends, place) - ends.begin();
  }
};

TEST_P(Grouped, CutsRowsOrColumns) {
  const Array a = random(bf16, {kTotal, kM});
  const Array b = random(bf16, {kGroups, kM, kN});
  std::vector<double> expected(kTotal * kN);
  for (std::int64_t i = 0; i < 190 * kN; ++i) {
    for (std::int64_t k = 0; k < kM; ++k)
      expected[i] += a.at({i / kN, k}) * b.at({group_of(i / kN), k, i % kN});
  }
  for (const Schedule schedule : schedules()) {
    const View rows = poisoned(bf16, {kTotal, kN});
    blas::gemm_grouped(stream(), rows, a.view, b.view, offsets(), {.schedule = schedule});
    expect_close(rows, expected);
    const View columns = poisoned(bf16, {kTotal, kN});
    blas::gemm_grouped(stream(), columns.transpose(0, 1), b.view.transpose(1, 2),
                       a.view.transpose(0, 1), offsets(), {.schedule = schedule});
    expect_close(columns, expected);
  }
}

TEST_P(Grouped, CutsK) {
  const Array a = random(f16, {kM, kTotal}, transposed);
  const Array b = random(f16, {kTotal, kN});
  std::vector<double> expected(kGroups * kM * kN);
  for (std::int64_t k = 0; k < 190; ++k) {
    for (std::int64_t i = 0; i < kM * kN; ++i)
      expected[group_of(k) * kM * kN + i] += a.at({i / kN, k}) * b.at({k, i % kN});
  }
  for (const Schedule schedule : schedules()) {
    const View out = poisoned(f32, {kGroups, kM, kN});
    blas::gemm_grouped(stream(), out, a.view, b.view, offsets(), {.schedule = schedule});
    expect_close(out, expected);
  }
}

HEDDLE_LIBRARY_TESTS(Grouped);

}  // namespace
}  // namespace heddle::test
