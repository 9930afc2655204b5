// Each maths function, with its reference and the bound that docs/math.md states.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include <heddle/kernel.h>

namespace heddle::test {

using Real = long double;

struct Function {
  std::string name;
  kernel::Value (*traced)(const kernel::Value&, const kernel::Value&);
  Real (*exact)(Real, Real);
  double f32_ulps;
  double f64_ulps;
};

// A function of one operand ignores `y`.
#define HEDDLE_FORMULA(name, traced, exact, ...)                                     \
  Function {                                                                         \
    name, [](const Value& x, [[maybe_unused]] const Value& y) { return Value(traced); }, \
        [](Real x, [[maybe_unused]] Real y) -> Real { return exact; }, __VA_ARGS__   \
  }
#define HEDDLE_UNARY(name, ...) HEDDLE_FORMULA(#name, name(x), std::name(x), __VA_ARGS__)
#define HEDDLE_BINARY(name, ...) HEDDLE_FORMULA(#name, name(x, y), std::name(x, y), __VA_ARGS__)

/// Those that are one operation of the IR, which each back end has its own way to compute.
inline std::vector<Function> primitive_functions() {
  using kernel::Value;
  return {
      HEDDLE_UNARY(sqrt, 0.5, 0.501),  // The reference is itself rounded, 11 bits further on.
      HEDDLE_FORMULA("rsqrt", rsqrt(x), 1 / std::sqrt(x), 2.5, 1.5),
      HEDDLE_FORMULA("%", x % y, std::fmod(x, y), 0, 0),
      HEDDLE_BINARY(pow, 1.5, 1.5),
      HEDDLE_UNARY(exp, 3, 1.5),
      HEDDLE_UNARY(exp2, 2.5, 1.5),
      HEDDLE_UNARY(log, 1.5, 1.5),
      HEDDLE_UNARY(log2, 2, 2),
      HEDDLE_UNARY(sin, 2.5, 2.5),
      HEDDLE_UNARY(cos, 2.5, 2.5),
      HEDDLE_UNARY(tanh, 3, 2.5),
      HEDDLE_UNARY(erf, 2.5, 2.5),
  };
}

inline std::vector<Function> composed_functions() {
  using kernel::Value;
  return {
      HEDDLE_UNARY(cbrt, 1.5, 1.5),
      HEDDLE_BINARY(hypot, 1.5, 1.5),
      HEDDLE_UNARY(expm1, 2.5, 2.5),
      HEDDLE_UNARY(log10, 2.5, 2.5),
      HEDDLE_UNARY(log1p, 2, 2),
      HEDDLE_UNARY(tan, 4.5, 4.5),
      HEDDLE_UNARY(asin, 2.5, 2.5),
      HEDDLE_UNARY(acos, 2, 2),
      HEDDLE_UNARY(atan, 2, 2),
      HEDDLE_BINARY(atan2, 2, 2),
      HEDDLE_UNARY(sinh, 2, 2),
      HEDDLE_UNARY(cosh, 2, 2),
      HEDDLE_UNARY(asinh, 2.5, 2.5),
      HEDDLE_UNARY(acosh, 3, 3),
      HEDDLE_UNARY(atanh, 2.5, 2.5),
      HEDDLE_UNARY(erfc, 5, 5),
      HEDDLE_UNARY(trunc, 0, 0),
      HEDDLE_BINARY(copysign, 0, 0),
      HEDDLE_FORMULA("signbit", signbit(x), std::signbit(x), 0, 0),
      HEDDLE_UNARY(isnan, 0, 0),
      HEDDLE_UNARY(isinf, 0, 0),
      HEDDLE_UNARY(isfinite, 0, 0),
      HEDDLE_FORMULA("clamp", clamp(x, -1.5, y), std::min(std::max(x, -1.5L), y), 0, 0),
  };
}

}  // namespace heddle::test
