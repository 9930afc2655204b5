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
#define HEDDLE_FORMULA(name, traced, exact, ...)                                         \
  Function {                                                                             \
    name, [](const Value& x, [[maybe_unused]] const Value& y) { return Value(traced); }, \
        [](Real x, [[maybe_unused]] Real y) -> Real { return exact; }, __VA_ARGS__       \
  }
#define HEDDLE_OF_ONE(name, ...) HEDDLE_FORMULA(#name, name(x), std::name(x), __VA_ARGS__)
#define HEDDLE_OF_TWO(name, ...) HEDDLE_FORMULA(#name, name(x, y), std::name(x, y), __VA_ARGS__)

/// Those that are one operation of the IR, which each back end has its own way to compute.
inline std::vector<Function> primitive_functions() {
  using kernel::Value;
  return {
      HEDDLE_OF_ONE(sqrt, 0.5, 0.501),  // The reference is itself rounded, 11 bits further on.
      HEDDLE_FORMULA("rsqrt", rsqrt(x), 1 / std::sqrt(x), 2.5, 1.5),
      HEDDLE_FORMULA("%", x % y, std::fmod(x, y), 0, 0),
      HEDDLE_OF_TWO(pow, 1.5, 1.5),
      HEDDLE_OF_ONE(exp, 3, 1.5),
      HEDDLE_OF_ONE(exp2, 2.5, 1.5),
      HEDDLE_OF_ONE(log, 1.5, 1.5),
      HEDDLE_OF_ONE(log2, 2, 2),
      HEDDLE_OF_ONE(sin, 2.5, 2.5),
      HEDDLE_OF_ONE(cos, 2.5, 2.5),
      HEDDLE_OF_ONE(tanh, 3, 2.5),
      HEDDLE_OF_ONE(erf, 2.5, 2.5),
  };
}

inline std::vector<Function> composed_functions() {
  using kernel::Value;
  return {
      HEDDLE_OF_ONE(cbrt, 1.5, 1.5),
      HEDDLE_OF_TWO(hypot, 1.5, 1.5),
      HEDDLE_OF_ONE(expm1, 2.5, 2.5),
      HEDDLE_OF_ONE(log10, 2.5, 2.5),
      HEDDLE_OF_ONE(log1p, 2, 2),
      HEDDLE_OF_ONE(tan, 4.5, 4.5),
      HEDDLE_OF_ONE(asin, 2.5, 2.5),
      HEDDLE_OF_ONE(acos, 2, 2),
      HEDDLE_OF_ONE(atan, 2, 2),
      HEDDLE_OF_TWO(atan2, 2, 2),
      HEDDLE_OF_ONE(sinh, 2, 2),
      HEDDLE_OF_ONE(cosh, 2, 2),
      HEDDLE_OF_ONE(asinh, 2.5, 2.5),
      HEDDLE_OF_ONE(acosh, 3, 3),
      HEDDLE_OF_ONE(atanh, 2.5, 2.5),
      HEDDLE_OF_ONE(erfc, 5, 5),
      HEDDLE_OF_ONE(trunc, 0, 0),
      HEDDLE_OF_TWO(copysign, 0, 0),
      HEDDLE_FORMULA("signbit", signbit(x), std::signbit(x), 0, 0),
      HEDDLE_OF_ONE(isnan, 0, 0),
      HEDDLE_OF_ONE(isinf, 0, 0),
      HEDDLE_OF_ONE(isfinite, 0, 0),
      HEDDLE_FORMULA("clamp", clamp(x, -1.5, y), std::min(std::max(x, -1.5L), y), 0, 0),
  };
}

}  // namespace heddle::test
