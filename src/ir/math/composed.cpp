#include <cmath>
#include <numbers>

#include "ir/math/formulas.h"

namespace heddle::ir::math {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

Term sqrt(Term x) { return apply(Op::sqrt, {x}); }

/// e^x as 2^n (1 + rest), with n plus the rounder in `shifted`.
struct Power {
  Term shifted;
  Term rest;
};

/// `x` is cut off where the result is far out of range.
Power split_exp(Term x) {
  const Format& format = format_of(x);
  const double most = (format.bias + format.fraction_bits + 8) * ln2;
  x = select(x > most, most, select(x < -most, -most, x));
  const Term shifted = x * std::numbers::log2e + format.rounder;
  const Term n = shifted - format.rounder;
  const Term r = x - n * format.ln2_high - n * format.ln2_low;
  const Term p = polynomial(
      r, {0.5, 0.166666672, 0.0416664928, 0.00833321828, 0.00139324763, 0.000199357237},
      {0.5, 0.16666666666666677, 0.041666666666666671, 0.0083333333333214781, 0.0013888888888878882,
       0.00019841269886300658, 2.4801587349020544e-05, 2.755724417791452e-06,
       2.7557241744614216e-07, 2.5109018809898959e-08, 2.092772570953997e-09});
  return {shifted, r + r * r * p};
}

/// e^x / 2, which is finite for longer than e^x is.
Term half_exp(Term x) {
  const Power power = split_exp(x);
  return scale(1.0 + power.rest, power.shifted - 1.0);
}

/// quarters * pi / 2 + angle, where the angle is at most half as large as the result.
Term add_quarter_turns(Term quarters, Term angle) {
  const double low = is_single(angle) ? -0x1.777a5cp-25 : 0x1.1a62633145c07p-54;
  return quarters * (pi / 2) + (angle + quarters * low);
}

/// asin(a) up to a half. Past that, acos(a), which is twice the arcsine of sqrt((1 - a) / 2).
Term small_arc(Term a) {
  const Term far = a > 0.5;
  const Term s = select(far, 0.5 - 0.5 * a, a * a);
  const Term r = select(far, 2.0 * sqrt(s), a);
  const Term p = polynomial(
      s, {0.166667521, 0.0749530941, 0.0454691499, 0.0241847783, 0.0421583056},
      {0.16666666666665408, 0.075000000003371578, 0.044642856828198609, 0.030381959142691154,
       0.022371757905627124, 0.017359707043214948, 0.013885212143336108, 0.012169369286810439,
       0.0065272763973791134, 0.019530219395959423, -0.016227378288994558, 0.03191444902854889});
  return r + r * (s * p);
}

/// log(1 + near(x)), or log(2x) where that is the same and `near` might overflow.
Term inverse_hyperbolic(Term x, Term near) {
  const Term large = x > 0x1p28;
  return log1p(select(large, x - 1.0, near)) + select(large, ln2, x.like(0.0));
}

}  // namespace

Term cbrt(Term x) {
  const Term a = abs(x);
  const Term guess = apply(Op::exp2, {apply(Op::log2, {a}) * (1.0 / 3)});
  // One of Newton's steps, in a form that cannot overflow.
  const Term root = guess + (a / (guess * guess) - guess) * (1.0 / 3);
  return flip_sign(select((a > 0.0) & (a < kInfinity), root, a), x);
}

Term hypot(Term x, Term y) {
  const Term a = abs(x);
  const Term b = abs(y);
  const Term larger = max(a, b);
  const double limit = is_single(x) ? 0x1p50 : 0x1p400;
  const auto factor = [&](double down) {
    return select(larger > limit, down, select(larger < 1 / limit, 1 / down, x.like(1.0)));
  };
  const double down = is_single(x) ? 0x1p-90 : 0x1p-700;
  const Term u = a * factor(down);
  const Term v = b * factor(down);
  return select(larger == kInfinity, kInfinity, sqrt(u * u + v * v) * factor(1 / down));
}

Term expm1(Term x) {
  const double rounder = format_of(x).rounder;
  const Power power = split_exp(max(x, -40.0));
  // 2^n rest + (2^n - 1) rounds once while 2^n - 1 is exact, and later the 1 does not count.
  const Term step = scale(x.like(1.0), power.shifted);
  const Term result = select(power.shifted > rounder + 60, scale(1.0 + power.rest, power.shifted),
                             step * power.rest + (step - 1.0));
  return select(abs(x) > 0.0, result, x);
}

Term log10(Term x) {
  // log10(2), in two parts as ln 2 is.
  const double high = is_single(x) ? 0x1.344p-2 : 0x1.34413509f8p-2;
  const double low = is_single(x) ? 0x1.3509f8p-18 : -0x1.80433b83b532ap-44;
  const auto [exponent, fraction] = split(x);
  const Term rest = apply(Op::log, {select((x > 0.0) & (x < kInfinity), 1.0 + fraction, x)});
  return exponent * high + (rest * std::numbers::log10e + exponent * low);
}

Term log1p(Term x) {
  const Term sum = 1.0 + x;
  const Term lost = select((sum > 0.0) & (sum < kInfinity), (x - (sum - 1.0)) / sum, 0.0);
  return select(sum == 1.0, x, apply(Op::log, {sum}) + lost);
}

Term asin(Term x) {
  const Term a = abs(x);
  const Term arc = small_arc(a);
  return flip_sign(select(a > 0.5, add_quarter_turns(x.like(1.0), -arc), arc), x);
}

Term acos(Term x) {
  const Term far = abs(x) > 0.5;
  const Term arc = flip_sign(small_arc(abs(x)), x);
  const Term quarters = select(far, select(x < 0.0, 2.0, x.like(0.0)), 1.0);
  return add_quarter_turns(quarters, select(far, arc, -arc));
}

Term atan2(Term y, Term x) {
  const Term a = abs(y);
  const Term b = abs(x);
  const Term steep = a > b;
  // Two zeros, or two infinities, have no quotient.
  const Term t =
      select(a == b, (a > 0.0).cast(x.dtype()), select(steep, b, a) / select(steep, a, b));
  const Term s = t * t;
  const Term p =
      polynomial(s,
                 {-0.333332986, 0.199985296, -0.142640159, 0.109508775, -0.0839927942, 0.0578804985,
                  -0.0310955811, 0.0108676162, -0.00178250368},
                 {-0.33333333333333071,    0.19999999999951756,    -0.14285714282588594,
                  0.11111111007356923,     -0.090909070080398724,  0.076922798913564738,
                  -0.066664044399792052,   0.058805298876038949,   -0.052535270533903063,
                  0.04722349027314874,     -0.042192446771941998,  0.036643169339559044,
                  -0.029905740259449833,   0.021987037991359919,   -0.013902504447525063,
                  0.0071978011361063165,   -0.0028855453372406033, 0.00083152790715556788,
                  -0.00015220191543536627, 1.3228792331582471e-05});
  const Term arc = flip_sign(t + t * (s * p), x);
  const Term quarters = select(steep, 1.0, select(x.as_signed() < 0, 2.0, x.like(0.0)));
  return flip_sign(add_quarter_turns(quarters, select(steep, -arc, arc)), y);
}

Term sinh(Term x) {
  const Term a = abs(x);
  const Term s = a * a;
  const Term p = polynomial(
      s, {0.166666672, 0.00833331048, 0.000198428956, 2.78221319e-06},
      {0.16666666666666669, 0.0083333333333329117, 0.00019841269841593411, 2.7557319106756084e-06,
       2.5052130999018491e-08, 1.6056659116788072e-10, 7.7766030602323873e-13});
  const Term half = half_exp(a);
  return flip_sign(select(a < 1.0, a + a * (s * p), half - 0.25 / half), x);
}

Term cosh(Term x) {
  const Term half = half_exp(abs(x));
  return half + 0.25 / half;
}

Term asinh(Term x) {
  const Term a = abs(x);
  return flip_sign(inverse_hyperbolic(a, a + a * a / (1.0 + sqrt(1.0 + a * a))), x);
}

Term acosh(Term x) {
  const Term t = x - 1.0;
  return select(x < 1.0, kNan, inverse_hyperbolic(x, t + sqrt(t * t + (t + t))));
}

Term atanh(Term x) {
  const Term a = abs(x);
  const Term twice = a + a;
  const Term ratio = select(a < 0.5, twice + twice * a / (1.0 - a), twice / (1.0 - a));
  return flip_sign(0.5 * log1p(ratio), x);
}

Term erfc(Term x) {
  // The result is zero from here on.
  const double end = is_single(x) ? 10.2 : 28;
  const Term a = select(abs(x) > end, end, abs(x));
  // erfc(a) e^(a^2) (1 + 2a) is nearly flat in (a - 3) / (a + 3).
  const Term p =
      polynomial((a - 3.0) / (a + 3.0),
                 {1.25300813, -0.135621086, -0.0475680232, 0.129642457, -0.119198643, 0.0683676228,
                  -0.024088027, 0.00216850918, 0.00228615757, -0.000117842384},
                 {1.2530080582697296,      -0.13562110612458075,    -0.047562294353437409,
                  0.12964515870271864,     -0.11927366341596918,    0.068308027345207772,
                  -0.023770514905915453,   0.0025293917995787073,   0.0018886902332113334,
                  -0.00077983214947533179, -0.00010515906898824422, 0.00012509878981660822,
                  4.9468159860441245e-06,  -2.0098863376326158e-05, -7.251337469648859e-07,
                  3.4688409264137173e-06,  3.4666735286671672e-07,  -6.113585551419031e-07,
                  -1.3066594956007011e-07, 9.6476923519537223e-08,  3.3889392159456572e-08,
                  -9.9240261809858674e-09, -4.7965073218079055e-09});
  const Pair square = product({a, a.like(0.0)}, a);
  const Power power = split_exp(-square.high);
  const Term rest = power.rest - square.low * (1.0 + power.rest);
  const Term factor = p / (1.0 + 2.0 * a);
  const Term tail = scale(factor + factor * rest, power.shifted);
  return select(abs(x) < 0.4, 1.0 - apply(Op::erf, {x}), select(x < 0.0, 2.0 - tail, tail));
}

}  // namespace heddle::ir::math
