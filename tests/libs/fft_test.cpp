#include <complex>
#include <numbers>

#include "libs/tuned.h"

namespace heddle::test {
namespace {

using enum DType;

class Transforms : public TuningTest<> {
 protected:
  /// In place, on two lines. A few places are held to the definition, and the rest to the way back.
  void check(std::int64_t length, bool returns) {
    const Array parts = random(f32, {2, length, 2});
    const View x(parts.view.buffer().reinterpret(complex64), {2, length});
    fft::forward(stream(), x, x, {.norm = fft::Norm::ortho});
    for (const std::int64_t k : {std::int64_t{0}, length / 3, length - 1}) {
      std::complex<double> sum;
      for (std::int64_t j = 0; j < length; ++j) {
        const double turn = static_cast<double>(j * k % length) / static_cast<double>(length);
        sum += std::complex(parts.at({1, j, 0}), parts.at({1, j, 1})) *
               std::polar(1 / std::sqrt(length), -2 * std::numbers::pi * turn);
      }
      expect_close(parts.view.select(0, 1).select(0, k), {sum.real(), sum.imag()});
    }
    if (!returns) return;
    fft::inverse(stream(), x, x, {.norm = fft::Norm::ortho});
    expect_close(parts.view, parts.values);
  }
};

TEST_P(Transforms, MatchTheirDefinition) {
  for (const std::int64_t length : {1000, 67, 1 << 15}) check(length, true);
}

TEST_P(Transforms, AreRightWithEveryCandidate) {
  if (!GetParam().starts_with("check:") && !GetParam().starts_with("cuda"))
    GTEST_SKIP() << "each is a long compilation";
  with_each_candidate([&] { check(512, false); });
  expect_all_others_have_run();
}

HEDDLE_LIBRARY_TESTS(Transforms);

}  // namespace
}  // namespace heddle::test
