// exp and exp2, and the functions that are made of them.
#include <numbers>

#include "ir/math/formulas.h"

namespace heddle::ir::math {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

bool uses_hardware(Term x, const MathOptions& options) {
  return options.approximations && is_single(x);
}

/// `power(x)` with `x` in the range that `scale` covers, where `unit` doubles the result. What
/// would vanish is computed at 0, because underflow is slow on some processors.
Term within_range(Term x, double unit, const std::function<Term(Term)>& power) {
  const Format& format = format_of(x);
  const Term vanishes = x < -(format.bias + format.fraction_bits + 1) * unit;
  const double most = (format.bias + 2) * unit;
  return select(vanishes, 0.0, power(select(x > most, most, select(vanishes, 0.0, x))));
}

/// Nine instructions. Past the clamp the approximation itself overflows, or gives the factor that
/// makes the result subnormal.
Term exp_by_hardware(Term x) {
  const Format& format = format_of(x);
  const double offset = format.rounder + format.bias;
  const Term shifted = fma(min(max(x, -87.0), 88.0), log2e, offset);
  const Term rest = fma(x, log2e - static_cast<float>(log2e), fma(x, log2e, offset - shifted));
  return apply(Op::fast_exp2, {rest}) * (shifted.as_unsigned() << format.fraction_bits).as_float();
}

}  // namespace

Term scale(Term x, Term shifted) {
  const Format& format = format_of(x);
  const Term n = shifted.as_signed() - x.like(format.rounder).as_signed();
  // Halving n once it is positive needs no arithmetic shift, which AVX2 lacks for 64 bits.
  const Term both = (n + 2 * format.bias).as_unsigned();
  const Term first = both >> 1;
  return x * (first << format.fraction_bits).as_float() *
         ((both - first) << format.fraction_bits).as_float();
}

Term exp_by_polynomial(Term x, std::optional<Term> tail) {
  const Format& format = format_of(x);
  return within_range(x, ln2, [&](Term inside) {
    const Term shifted = inside * log2e + format.rounder;
    const Term n = shifted - format.rounder;
    const Term exact = inside - n * format.ln2_high;
    const Term r = tail ? exact + (*tail - n * format.ln2_low) : exact - n * format.ln2_low;
    const Term p = polynomial(
        r, {0.49999994, 0.166665167, 0.0416681021, 0.00836918131, 0.00138385349},
        {0.50000000000000111, 0.16666666666666435, 0.041666666666525728, 0.0083333333334756534,
         0.0013888888944892572, 0.00019841269556116167, 2.48014917011385e-05,
         2.7557534454031893e-06, 2.7630775594238231e-07, 2.501886644001036e-08});
    return scale(1.0 + (r + r * r * p), shifted);
  });
}

Term exp(Term x, const MathOptions& options) {
  return uses_hardware(x, options) ? exp_by_hardware(x) : exp_by_polynomial(x);
}

Term exp2(Term x, const MathOptions& options) {
  if (uses_hardware(x, options)) {
    const Term subnormal = x < -126.0;
    const Term power = apply(Op::fast_exp2, {select(subnormal, x + 32.0, x)});
    return select(subnormal, power * 0x1p-32, power);
  }
  return within_range(x, 1, [](Term inside) {
    const double rounder = format_of(inside).rounder;
    const Term shifted = inside + rounder;
    const Term r = inside - (shifted - rounder);
    const Term p = polynomial(
        r, {0.693147182, 0.24022603, 0.0555036999, 0.009624172, 0.00133855734, 0.000137297175},
        {0.69314718055994529, 0.24022650695910172, 0.055504108664824574, 0.0096181291075770736,
         0.0013333558145567788, 0.00015403530478854153, 1.5252734737672436e-05,
         1.3215424480468007e-06, 1.0177656206064218e-07, 7.0756176621836538e-09,
         4.5192939349225297e-10});
    return scale(1.0 + r * p, shifted);
  });
}

Term tanh(Term x, const MathOptions& options) {
  const Term a = abs(x);
  const Term s = a * a;
  const Term p =
      polynomial(s, {-0.333332807, 0.133314058, -0.0537365153, 0.0206281673, -0.0056922962},
                 {-0.33333333333332854, 0.13333333333261937, -0.053968253931197377,
                  0.021869487574499757, -0.0088632209818754921, 0.0035919890071636324,
                  -0.0014549580249797415, 0.00058631375152863163, -0.00022855857549066539,
                  7.713795534823706e-05, -1.6069430244940523e-05});
  const Term inverse =
      uses_hardware(x, options)
          ? apply(Op::fast_reciprocal, {apply(Op::fast_exp2, {a * (2 * log2e)}) + 1.0})
          : 1.0 / (exp_by_polynomial(select(a > 20.0, 40.0, a + a)) + 1.0);
  return flip_sign(select(a < 0.625, a + a * (s * p), 1.0 - 2.0 * inverse), x);
}

Term erf(Term x, const MathOptions& options) {
  const Term a = abs(x);
  const Term p =
      polynomial(a * a,
                 {0.128379166, -0.37612626, 0.112835787, -0.0268533472, 0.0051871622,
                  -0.00079978531, 7.80690389e-05},
                 {0.12837916709551256, -0.37612638903183343, 0.11283791670936941,
                  -0.026866170641955539, 0.0052239775966854488, -0.00085483254813395763,
                  0.00012055280341303157, -1.4924461583746775e-05, 1.6444084688788044e-06,
                  -1.6183344800524573e-07, 1.3613202895556064e-08, -7.5998266058492232e-10});
  // From 1 until the result rounds to 1, a polynomial gives log(1 - erf).
  const double end = is_single(x) ? 4 : 6;
  const Term q =
      polynomial(select(a > end, end, a) - 1.0,
                 {-1.84960556, -2.63896275, -0.843171895, -0.0412671193, 0.00946796685,
                  -0.00149898743, 9.70054316e-05},
                 {-1.8496055099332482, -2.6389675142347775, -0.8431072563594465,
                  -0.041561098022338608, 0.010033825130981878, -0.0019779008025391388,
                  0.00023731434132956259, 2.6303162481274659e-05, -2.7214120931528257e-05,
                  9.6949081150216849e-06, -2.1580639986715156e-06, 2.2572885724755595e-07,
                  4.5942721101360023e-08, -2.8432875994063233e-08, 7.1074403473310638e-09,
                  -1.0551961046550818e-09, 9.0224254225838492e-11, -3.4333666024562232e-12});
  const Term rest =
      uses_hardware(x, options) ? apply(Op::fast_exp2, {q * log2e}) : exp_by_polynomial(q);
  // The product alone can be subnormal where the sum is not, and a device may flush it.
  return flip_sign(select(a < 1.0, options.fma ? fma(a, p, a) : a + a * p, 1.0 - rest), x);
}

}  // namespace heddle::ir::math
