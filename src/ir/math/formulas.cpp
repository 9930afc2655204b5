#include "ir/math/formulas.h"

#include <ranges>

namespace heddle::ir::math {

const Format& format_of(Term x) {
  static constexpr Format kSingle{23, 127, 0x1.8p23, 0x1p-126, 0x1.62e4p-1, 0x1.7f7d1cp-20};
  static constexpr Format kDouble{
      52, 1023, 0x1.8p52, 0x1p-1022, 0x1.62e42fefa4p-1, -0x1.8432a1b0e2634p-43};
  return is_single(x) ? kSingle : kDouble;
}

Term polynomial(Term x, Coefficients coefficients) {
  const auto highest_first = coefficients | std::views::reverse;
  Term sum = x.like(highest_first.front());
  for (const double coefficient : highest_first | std::views::drop(1)) sum = sum * x + coefficient;
  return sum;
}

Term polynomial(Term x, Coefficients in_f32, Coefficients in_f64) {
  return polynomial(x, is_single(x) ? in_f32 : in_f64);
}

Term flip_sign(Term value, Term source) {
  const Term sign = source.as_unsigned() & (std::uint64_t{1} << (source.width() - 1));
  return (value.as_unsigned() ^ sign).bitcast(value.dtype());
}

Pair exact_sum(Term a, Term b) {
  const Term sum = a + b;
  return {sum, (a - sum) + b};
}

Pair product(Pair a, Term b) {
  // A plain product might be fused into the sums that use it, and so not be the value rounded here.
  const Term high = fma(a.high, b, 0.0);
  return {high, fma(a.low, b, fma(a.high, b, -high))};
}

Pair product(Pair a, Pair b) {
  const Pair most = product(a, b.high);
  return {most.high, fma(a.high, b.low, most.low)};
}

}  // namespace heddle::ir::math
