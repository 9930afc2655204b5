// sin and cos.
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "ir/math/formulas.h"

namespace heddle::ir::math {
namespace {

/// The bits of 2 / pi after the point, as many as the largest f64 needs.
constexpr std::uint64_t kTwoOverPi[] = {
    0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
    0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484,
    0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f,
    0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d, 0x7527bac7ebe5f17b,
    0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};

/// Word `index` of those bits, where word 0 is the zeros before the point.
std::uint64_t two_over_pi_word(int index, int width) {
  if (index == 0) return 0;
  const int first = (index - 1) * width;
  return kTwoOverPi[first / 64] << first % 64 >> (64 - width);
}

/// pi / 2 as a sum of three floats.
std::array<double, 3> half_pi(Term x) {
  if (is_single(x)) return {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50};
  return {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
}

/// Three words of 2 / pi from bit `position` on. Selects stand in for a table, which would need
/// memory.
Terms window(Term position, int last_position) {
  const int width = position.width();
  const Term index = position >> std::countr_zero(static_cast<unsigned>(width));
  const auto word = [&](int offset) {
    Term found = position.like(two_over_pi_word(offset, width));
    for (int i = 1; i <= last_position / width; ++i) {
      found = select(index == i, two_over_pi_word(i + offset, width), found);
    }
    return found;
  };
  Terms words{word(0), word(1), word(2), word(3)};
  // Shift counts are modulo the width, so the two steps to the right make up the rest of a word.
  for (int i = 0; i < 3; ++i) words[i] = (words[i] << position) | (words[i + 1] >> 1 >> ~position);
  words.pop_back();
  return words;
}

/// Payne and Hanek's reduction. With `a` as an integer times 2^e, the bits of 2 / pi that are worth
/// 2^(2 - e) or more add only whole turns, and three words of the rest outlast any cancellation.
Terms reduce_huge(Term a) {
  const Format& format = format_of(a);
  const int width = a.width();
  const int digits = format.fraction_bits + 1;
  const std::uint64_t leading_one = std::uint64_t{1} << format.fraction_bits;
  const Term bits = a.as_unsigned();
  const Term integer = (bits & (leading_one - 1)) | leading_one;
  const int skipped = width - 2 - format.fraction_bits - format.bias;
  const Terms words = window((bits >> format.fraction_bits) + skipped, 2 * format.bias + skipped);

  // The quarter turns, with two bits before the point.
  const Term carried = multiply_high(integer, words[2]);
  const Term low = integer * words[1] + carried;
  const Term high =
      integer * words[0] + multiply_high(integer, words[1]) + (low < carried).cast(bits.dtype());
  const Term quadrant = (high + (std::uint64_t{1} << (width - 3))) >> (width - 2);

  // What follows the point, taken as signed, in three pieces that floats hold exactly.
  const int spare = width - 2 - digits;
  const int last = width + spare - digits;
  const auto piece = [&](Term whole, int place) {
    return whole.as_signed().cast(a.dtype()) * std::ldexp(1, -place);
  };
  const Term first = piece((high << 2).as_signed() >> (width - digits), digits);
  const Term middle = ((high << (width - spare)) | (low >> spare)) >> (width - digits);
  const Pair sum = exact_sum(first, piece(middle, 2 * digits));
  const Term third = piece(low & ((std::uint64_t{1} << last) - 1), 2 * digits + last);
  const std::array<double, 3> factor = half_pi(a);
  const Term small = fma(sum.low + third, factor[0], sum.high * factor[1]);
  // `a - a` makes a NaN of infinity.
  return {fma(sum.high, factor[0], small) + (a - a), quadrant};
}

/// a - n pi / 2, for the nearest n.
Term reduce_moderate(Term a, Term n, const MathOptions& options) {
  if (!options.fma) {
    const Term wide = n.cast(DType::f64);
    // The first part has 33 bits, so that its product with n is exact.
    const Term exact = a.cast(DType::f64) - wide * 0x1.921fb544p0;
    return (exact - wide * 0x1.0b4611a626331p-34).cast(DType::f32);
  }
  for (const double part : half_pi(a)) a = fma(n, -part, a);
  return a;
}

/// sin(a + turns * pi / 2), for an `a` that is not negative.
Term sine(Term a, int turns, const MathOptions& options) {
  const double rounder = format_of(a).rounder;
  const Term shifted = a * (2 * std::numbers::inv_pi) + rounder;
  const Terms reduced =
      replace_where(a > (is_single(a) ? 0x1p19 : 0x1p40),
                    {reduce_moderate(a, shifted - rounder, options), shifted.as_unsigned()},
                    [&] { return reduce_huge(a); });
  const Term r = reduced[0];
  const Term quadrant = reduced[1] + turns;
  const Term s = r * r;
  const Term p =
      polynomial(s, {-0.166666672, 0.00833337102, -0.000198488575, 2.78424e-06},
                 {-0.16666666666666574, 0.0083333333333086394, -0.00019841269819301005,
                  2.7557310226618337e-06, -2.5050242914297568e-08, 1.5868453685911834e-10});
  const Term q =
      polynomial(s, {-0.5, 0.0416666344, -0.00138867809, 2.43743561e-05},
                 {-0.5, 0.04166666666666647, -0.0013888888888853102, 2.4801587277161267e-05,
                  -2.7557311009247422e-07, 2.0875296053354829e-09, -1.1338829056702204e-11});
  const Term size = select((quadrant & 1) != 0, 1.0 + s * q, r + r * s * p);
  return flip_sign(size, quadrant << (a.width() - 2));
}

}  // namespace

Term sin(Term x, const MathOptions& options) { return flip_sign(sine(abs(x), 0, options), x); }

Term cos(Term x, const MathOptions& options) { return sine(abs(x), 1, options); }

}  // namespace heddle::ir::math
