// Short transforms in registers, spelled out while the kernel is traced.
#pragma once

#include <complex>

#include <heddle/kernel.h>

namespace heddle::fft {

/// `exp(-2 pi i k / n)`.
std::complex<double> root_of_unity(std::int64_t k, std::int64_t n);

struct Complex {
  kernel::Value re;
  kernel::Value im;

  static Complex of(const kernel::Value& pair) { return {lane(pair, 0), lane(pair, 1)}; }
  kernel::Value pair() const { return kernel::concatenate({re, im}); }
  Complex conjugate() const { return {re, -im}; }

  friend Complex operator+(const Complex& a, const Complex& b) {
    return {a.re + b.re, a.im + b.im};
  }
  friend Complex operator-(const Complex& a, const Complex& b) {
    return {a.re - b.re, a.im - b.im};
  }
  friend Complex operator*(const Complex& a, const Complex& b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
};

/// The forward transform.
std::vector<Complex> butterfly(const std::vector<Complex>& x);

}  // namespace heddle::fft
