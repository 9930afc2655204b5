// The elementary functions as formulas on f32 and f64, scalars and vectors. Each is right whether
// or not its multiplies and adds are fused. scripts/fit_polynomials.py gives the coefficients.
#pragma once

#include <limits>

#include "ir/passes.h"
#include "ir/term.h"

namespace heddle::ir::math {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// What differs between f32 and f64.
struct Format {
  int fraction_bits;
  int bias;
  /// Adding it rounds a number to an integer, which is then the low bits of the sum.
  double rounder;
  double smallest_normal;
  /// ln 2 in two parts, the first so short that its product with any exponent is exact.
  double ln2_high;
  double ln2_low;
};
const Format& format_of(Term x);

inline bool is_single(Term x) { return x.dtype() == DType::f32; }

/// Coefficients come lowest power first.
using Coefficients = std::initializer_list<double>;
Term polynomial(Term x, Coefficients coefficients);
Term polynomial(Term x, Coefficients in_f32, Coefficients in_f64);

/// `value`, negated where `source` has its sign bit set. Both may be of any one size.
Term flip_sign(Term value, Term source);

/// The unevaluated sum of two floats, which has about twice their precision.
struct Pair {
  Term high;
  Term low;
};
/// `a + b` exactly, where `a` is zero or not the smaller.
Pair exact_sum(Term a, Term b);
/// The product, with `low` not yet added into `high`.
Pair product(Pair a, Term b);
Pair product(Pair a, Pair b);

// exponential.cpp
/// x 2^n, where `shifted` is n plus the rounder. The result may be subnormal or overflow.
Term scale(Term x, Term shifted);
Term exp(Term x, const MathOptions& options);
/// e^(x + tail), for a tail as small as a rounding error of `x`.
Term exp_by_polynomial(Term x, std::optional<Term> tail = std::nullopt);
Term exp2(Term x, const MathOptions& options);
Term tanh(Term x, const MathOptions& options);
Term erf(Term x, const MathOptions& options);

// logarithm.cpp
/// A positive number as 2^exponent (1 + fraction), with 1 + fraction within a factor of sqrt 2
/// of 1.
struct Parts {
  Term exponent;
  Term fraction;
};
Parts split(Term x);
Term log(Term x);
Term log2(Term x);
Term pow(Term x, Term y);

// trigonometry.cpp
Term sin(Term x, const MathOptions& options);
Term cos(Term x, const MathOptions& options);

// composed.cpp: the functions that the IR has no operation for, in terms of those that it has.
Term cbrt(Term x);
Term hypot(Term x, Term y);
Term expm1(Term x);
Term log10(Term x);
Term log1p(Term x);
Term asin(Term x);
Term acos(Term x);
Term atan2(Term y, Term x);
Term sinh(Term x);
Term cosh(Term x);
Term asinh(Term x);
Term acosh(Term x);
Term atanh(Term x);
Term erfc(Term x);

}  // namespace heddle::ir::math
