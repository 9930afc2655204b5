#include "libs/harness.h"

namespace heddle::test {
namespace {

using enum DType;
using Rows = LibraryTest;

TEST_P(Rows, AreNormalized) {
  for (const auto& [dtype, k, layout] : {std::tuple{bf16, 4096, Layout::dense},
                                         {f32, 577, Layout::padded},
                                         {f16, 24, Layout::transposed}}) {
    const Array x = random(dtype, {3, k}, layout);
    const Array weight = random(dtype, {k});
    dnn::rms_norm(stream(), x.view, x.view, weight.view, 0.125F);
    std::vector<double> expected;
    for (int row = 0; row < 3; ++row) {
      double squares = 0;
      for (int i = 0; i < k; ++i) squares += x.at({row, i}) * x.at({row, i});
      for (int i = 0; i < k; ++i)
        expected.push_back(x.at({row, i}) * weight.values[i] / std::sqrt(squares / k + 0.125));
    }
    expect_close(x.view, expected);
  }
}

// In registers, in the shared memory of a cluster, and read twice.
TEST_P(Rows, GiveTheirSoftmaxAndTheirMoments) {
  for (const std::int64_t k : {1000, 40'000, 4099}) {
    const Array x = random(k == 1000 ? f32 : f16, {2, k}, Layout::dense, 3);
    std::vector<double> shares;
    std::vector<double> standard;
    for (const double* row : {x.values.data(), &x.values[k]}) {
      std::array<double, 3> means{};
      for (const double value : std::span(row, k)) {
        const std::array terms{std::exp(value), value, value * value};
        for (int i = 0; i < 3; ++i) means.at(i) += terms.at(i) / static_cast<double>(k);
      }
      for (const double value : std::span(row, k)) {
        shares.push_back(std::exp(value) / means[0] / static_cast<double>(k));
        standard.push_back((value - means[1]) / std::sqrt(means[2] - means[1] * means[1] + 1e-5));
      }
    }
    const View out = poisoned(f32, {2, k});
    dnn::softmax(stream(), out, x.view);
    expect_close(out, shares);
    dnn::layer_norm(stream(), out, x.view);
    expect_close(out, standard);
  }
}

TEST_P(Rows, AreLookedUp) {
  const Array table = random(bf16, {7, 300});
  const View out = random(bf16, {4, 300}).view;
  dnn::embedding(stream(), out, table.view, make(i64, {4}, {6, 7, 0, -1}).view);
  std::vector<double> expected(1200, NAN);
  std::copy_n(table.values.begin() + 1800, 300, expected.begin());
  std::copy_n(table.values.begin(), 300, expected.begin() + 600);
  expect_close(out, expected, 0);
}

TEST_P(Rows, AreTurnedByTheirPositions) {
  const Array positions = make(i32, {3}, {0, 5, 131071});
  const Array frequencies = make(f32, {3}, {1, 0.25, 0x1p-10});
  const View angles = poisoned(f32, {3, 6});
  dnn::rotary_angles(stream(), angles, positions.view, frequencies.view);
  const Array x = random(f32, {3, 2, 6}, Layout::padded);
  dnn::rotate(stream(), x.view, x.view, angles);
  std::vector<double> expected;
  for (int i = 0; i < 36; ++i) {
    const double angle = positions.values[i / 12] * frequencies.values[i % 3];
    const double partner = i % 6 < 3 ? -x.values[i + 3] : x.values[i - 3];
    expected.push_back(x.values[i] * std::cos(angle) + partner * std::sin(angle));
  }
  expect_close(x.view, expected);
}

HEDDLE_LIBRARY_TESTS(Rows);

}  // namespace
}  // namespace heddle::test
