#include "libs/fft/butterfly.h"

#include <numbers>

namespace heddle::fft {

using namespace kernel;

namespace {

/// `x * root_of_unity(k, n)`.
Complex turned(const Complex& x, int k, int n) {
  if (4 * k % n == 0) {
    const std::array<Complex, 4> quarters{x, {x.im, -x.re}, {-x.re, -x.im}, {-x.im, x.re}};
    return quarters.at(4 * k / n % 4);
  }
  const std::complex<double> root = root_of_unity(k, n);
  return x * Complex{constant(x.re.dtype(), root.real()), constant(x.re.dtype(), root.imag())};
}

/// For an odd length. Places `k` and `n - k` share their cosines' and their sines' sums.
std::vector<Complex> by_symmetry(const std::vector<Complex>& x) {
  const int n = static_cast<int>(x.size());
  std::vector<Complex> sums;
  std::vector<Complex> differences;
  for (int j = 1; 2 * j < n; ++j) {
    sums.push_back(x[j] + x[n - j]);
    differences.push_back(x[j] - x[n - j]);
  }
  std::vector<std::optional<Complex>> all(n);
  for (int k = 0; 2 * k < n; ++k) {
    std::optional<Complex> even = x[0];
    std::optional<Complex> odd;
    for (int j = 1; 2 * j < n; ++j) {
      const std::complex<double> root = root_of_unity(std::int64_t{j} * k, n);
      const Complex& sum = sums[j - 1];
      const Complex term{differences[j - 1].im * -root.imag(), differences[j - 1].re * root.imag()};
      even.emplace(*even + (k == 0 ? sum : Complex{sum.re * root.real(), sum.im * root.real()}));
      odd.emplace(odd ? *odd + term : term);
    }
    all[k].emplace(k == 0 ? *even : *even + *odd);
    if (k > 0) all[n - k].emplace(*even - *odd);
  }
  std::vector<Complex> result;
  result.reserve(n);
  for (const std::optional<Complex>& each : all) result.push_back(*each);
  return result;
}

}  // namespace

std::complex<double> root_of_unity(std::int64_t k, std::int64_t n) {
  // The angle is exact within a quarter turn, and has half of that at the most.
  const std::int64_t quarters = (8 * (k % n) + n) / (2 * n);
  const double angle = -std::numbers::pi / 2 * static_cast<double>(4 * (k % n) - quarters * n) /
                       static_cast<double>(n);
  const double c = std::cos(angle);
  const double s = std::sin(angle);
  return std::array<std::complex<double>, 4>{{{c, s}, {s, -c}, {-c, -s}, {-s, c}}}.at(quarters % 4);
}

std::vector<Complex> butterfly(const std::vector<Complex>& x) {
  const int n = static_cast<int>(x.size());
  if (n == 1) return x;
  if (n == 2) return {x[0] + x[1], x[0] - x[1]};
  int across = n % 4 == 0 && n > 4 ? 4 : 2;
  while (n % across != 0) ++across;
  if (across == n) return by_symmetry(x);

  // Cooley and Tukey: transform the columns, turn, and transform the rows.
  const int down = n / across;
  std::vector<std::vector<Complex>> rows(down);
  for (int column = 0; column < across; ++column) {
    std::vector<Complex> part;
    for (int j = column; j < n; j += across) part.push_back(x[j]);
    for (int k = 0; const Complex& each : butterfly(part)) {
      rows[k].push_back(turned(each, k * column, n));
      ++k;
    }
  }
  std::vector<std::vector<Complex>> done;
  done.reserve(down);
  for (const std::vector<Complex>& row : rows) done.push_back(butterfly(row));
  std::vector<Complex> result;
  result.reserve(n);
  for (int k = 0; k < n; ++k) result.push_back(done[k % down][k / down]);
  return result;
}

}  // namespace heddle::fft
