// Complex arithmetic in a kernel. The branch cuts are C's.
#pragma once

#include <heddle/kernel.h>

namespace heddle::tensors::complex_math {

struct Complex {
  kernel::Value re;
  kernel::Value im;
};

using Z = const Complex&;

inline Complex operator-(Z z) { return {-z.re, -z.im}; }
inline Complex operator+(Z a, Z b) { return {a.re + b.re, a.im + b.im}; }
inline Complex operator-(Z a, Z b) { return {a.re - b.re, a.im - b.im}; }
inline Complex operator+(double a, Z z) { return {a + z.re, z.im}; }
inline Complex operator*(Z z, double factor) { return {z.re * factor, z.im * factor}; }
inline Complex operator*(Z a, Z b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

inline Complex choose(const kernel::Value& condition, Z a, Z b) {
  return {select(condition, a.re, b.re), select(condition, a.im, b.im)};
}
inline Complex number(Z like, double value) {
  return {kernel::constant(like.re.dtype(), value), kernel::constant(like.re.dtype(), 0)};
}
inline kernel::Value is_nonzero(Z z) { return (z.re != 0) | (z.im != 0); }
inline Complex times_i(Z z) { return {-z.im, z.re}; }
inline Complex over_i(Z z) { return {z.im, -z.re}; }

/// Smith's method, which does not overflow where the quotient would not.
inline Complex operator/(Z a, Z b) {
  const kernel::Value is_flat = abs(b.re) >= abs(b.im);
  const Complex top = choose(is_flat, a, over_i(a));
  const Complex bottom = choose(is_flat, b, over_i(b));
  const kernel::Value ratio = select(bottom.re == 0, 0, bottom.im / bottom.re);
  const kernel::Value scale = bottom.re + bottom.im * ratio;
  return {(top.re + top.im * ratio) / scale, (top.im - top.re * ratio) / scale};
}

inline Complex exp(Z z) {
  const kernel::Value size = kernel::exp(z.re);
  return {size * cos(z.im), select(z.im == 0, z.im, size * sin(z.im))};
}
inline Complex expm1(Z z) {
  const kernel::Value half = sin(z.im / 2);
  return {kernel::expm1(z.re) * cos(z.im) - 2 * half * half, exp(z).im};
}
inline Complex log(Z z) { return {kernel::log(hypot(z.re, z.im)), atan2(z.im, z.re)}; }
inline Complex log1p(Z z) {
  const Complex plain = log(1 + z);
  const kernel::Value near_zero = kernel::log1p(z.re * (2 + z.re) + z.im * z.im) / 2;
  return {select(abs(z.re) + abs(z.im) < 0.5, near_zero, plain.re), plain.im};
}
inline Complex sqrt(Z z) {
  const kernel::Value larger = kernel::sqrt(abs(z.re) / 2 + hypot(z.re, z.im) / 2);
  const kernel::Value smaller = select(larger == 0, 0, abs(z.im) / (2 * larger));
  return {select(z.re >= 0, larger, smaller), copysign(select(z.re >= 0, smaller, larger), z.im)};
}
inline Complex pow(Z base, Z exponent) {
  const kernel::Value vanishes = (!is_nonzero(base)) & (exponent.re > 0);
  const Complex general = choose(vanishes, number(base, 0), exp(exponent * log(base)));
  return choose(is_nonzero(exponent), general, number(base, 1));
}

inline Complex sinh(Z z) {
  return {kernel::sinh(z.re) * cos(z.im), kernel::cosh(z.re) * sin(z.im)};
}
inline Complex cosh(Z z) {
  return {kernel::cosh(z.re) * cos(z.im), kernel::sinh(z.re) * sin(z.im)};
}

// The rest follow Kahan's "Branch Cuts for Complex Elementary Functions".

inline Complex tanh(Z z) {
  constexpr double kSaturated = 20;
  const kernel::Value tangent = tan(z.im);
  const kernel::Value secant_squared = 1 + tangent * tangent;
  const kernel::Value sine = kernel::sinh(clamp(z.re, -kSaturated, kSaturated));
  const kernel::Value scale = 1 + secant_squared * sine * sine;
  return {secant_squared * kernel::sqrt(1 + sine * sine) * sine / scale, tangent / scale};
}
inline Complex asin(Z z) {
  const Complex below = sqrt(1 + -z);
  const Complex above = sqrt(1 + z);
  return {atan2(z.re, (below * above).re),
          kernel::asinh(below.re * above.im - below.im * above.re)};
}
inline Complex acos(Z z) { return {2 * atan2(sqrt(1 + -z).re, sqrt(1 + z).re), -asin(z).im}; }
inline Complex acosh(Z z) {
  const Complex below = sqrt(-1 + z);
  const Complex above = sqrt(1 + z);
  return {kernel::asinh(below.re * above.re + below.im * above.im), 2 * atan2(below.im, above.re)};
}
inline Complex atanh(Z z) { return (log1p(z) - log1p(-z)) * 0.5; }

}  // namespace heddle::tensors::complex_math
