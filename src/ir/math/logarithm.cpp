// log, log2 and pow.
#include <cmath>
#include <numbers>

#include "ir/math/formulas.h"

namespace heddle::ir::math {
namespace {

/// log(1 + f) - f.
Term log_beyond_linear(Term f) {
  if (is_single(f)) {
    const Term p = polynomial(f, {0.333333313, -0.250008255, 0.200012639, -0.166232258, 0.142008021,
                                  -0.131604627, 0.127683178, -0.0764206722});
    return f * f * (f * p - 0.5);
  }
  // log(1 + f) is 2 atanh(s), whose series is a third as long; and 2s is f - h + sh.
  const Term s = f / (2.0 + f);
  const Term z = s * s;
  const Term h = 0.5 * f * f;
  const Term p = polynomial(
      z, {0.3333333333333367, 0.19999999999708334, 0.14285714371015634, 0.11111099301562562,
          0.090917815254223669, 0.076570385099065816, 0.073978697276177993});
  return s * (h + 2.0 * z * p) - h;
}

/// `y` where `x` is positive and finite, else the logarithm of `x`.
Term with_edges(Term x, Term y) {
  return select(x < 0.0, kNan, select(x == 0.0, -kInfinity, select(x < kInfinity, y, x)));
}

/// log x with a dozen more bits, which a power's exponent of up to 2^10 uses up. As above it is
/// 2 atanh(s), with the terms in s and s^3 as pairs.
Pair precise_log(Term x) {
  const Format& format = format_of(x);
  const auto [exponent, f] = split(x);
  const Term inverse = 1.0 / (2.0 + f);
  const Term quotient = fma(f, inverse, 0.0);
  const Pair s{quotient, fma(-quotient, f, fma(quotient, -2.0, f)) * inverse};
  const Pair z = product(s, s);
  const Term p =
      polynomial(z.high, {0.200000763, 0.142735451, 0.11709816},
                 {0.20000000000001128, 0.14285714285049786, 0.11111111259963112, 0.0909089218335528,
                  0.0769337867644138, 0.066284086077941534, 0.065981668585899794});
  const double third_low = is_single(x) ? -0x1.555556p-27 : 0x1.5555555555555p-56;
  const Pair series = exact_sum(x.like(1.0 / 3), fma(z.high, p, third_low));
  const Pair cubic = product(product(z, s), series);
  const Pair atanh = exact_sum(s.high, cubic.high);
  const Pair sum = exact_sum(exponent * format.ln2_high, 2.0 * atanh.high);
  const Term rest = 2.0 * (atanh.low + (s.low + cubic.low)) + sum.low;
  return exact_sum(sum.high, fma(exponent, format.ln2_low, rest));
}

Term is_whole(Term x) { return apply(Op::round, {x}) == x; }

}  // namespace

Parts split(Term x) {
  const Format& format = format_of(x);
  const Term subnormal = x < format.smallest_normal;
  const Term bits = select(subnormal, x * std::ldexp(1, format.fraction_bits), x).as_signed();
  const Term n = (bits - x.like(std::numbers::sqrt2 / 2).as_signed()) >> format.fraction_bits;
  const Term exponent = select(subnormal, n - format.fraction_bits, n);
  return {exponent.cast(DType::i32).cast(x.dtype()),
          (bits - (n << format.fraction_bits)).as_float() - 1.0};
}

Term log(Term x) {
  const Format& format = format_of(x);
  const auto [exponent, f] = split(x);
  const Term small = log_beyond_linear(f) + exponent * format.ln2_low;
  return with_edges(x, exponent * format.ln2_high + (f + small));
}

Term log2(Term x) {
  constexpr double kLog2eBeyondOne = 0.44269504088896340736;
  const auto [exponent, f] = split(x);
  const Term rest = log_beyond_linear(f);
  return with_edges(x, exponent + (f + (rest + (f + rest) * kLog2eBeyondOne)));
}

Term pow(Term x, Term y) {
  const Term a = abs(x);
  const Pair logarithm = precise_log(a);
  const Pair power = product({with_edges(a, logarithm.high), logarithm.low}, y);
  // Where the result is sure to vanish or overflow, the low part may be anything.
  const Term tail = select(abs(power.high) < 1024.0, power.low, 0.0);
  const Term size = select((y == 0.0) | (a == 1.0), 1.0, exp_by_polynomial(power.high, tail));
  const Term whole = is_whole(y);
  const Term odd = whole & ~is_whole(y * 0.5);
  const Term complex = (x < 0.0) & (a < kInfinity) & ~whole;
  return select(complex, kNan, select(odd, flip_sign(size, x), size));
}

}  // namespace heddle::ir::math
