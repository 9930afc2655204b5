#include <cmath>

#include "ir/math/formulas.h"

namespace heddle::ir {
namespace math {
namespace {

Term rsqrt(Term x, const MathOptions& options) {
  if (!options.approximations || !is_single(x)) return 1.0 / apply(Op::sqrt, {x});
  const Term subnormal = abs(x) < format_of(x).smallest_normal;
  const Term root = apply(Op::fast_rsqrt, {select(subnormal, x * 0x1p24, x)});
  return select(subnormal, root * 0x1p12, root);
}

/// Long division. Each step takes off a multiple of the divisor times a power of two, chosen so
/// that the quotient is an integer that a float holds. The fma then has nothing to round.
Term remainder(Term x, Term y) {
  const Format& format = format_of(x);
  const std::uint64_t fraction_mask = (std::uint64_t{1} << format.fraction_bits) - 1;
  const Term a = abs(x);
  // A tiny divisor is scaled up, so that no step meets a subnormal number, which a device may
  // flush. What that leaves is scaled up too, and divided again.
  const double range = std::ldexp(1, format.fraction_bits + 1);
  const Term tiny = abs(y) < format.smallest_normal * range;
  const Term up = select(tiny, range * range, x.like(1.0));
  const Term b = abs(y) * up;
  const Term digits = ((b.as_unsigned() & fraction_mask) |
                       x.like(std::ldexp(1, 1 - format.fraction_bits)).as_unsigned())
                          .as_float();
  const auto step = [&](Term rest) {
    const Term divisor = max((rest.as_unsigned() & ~fraction_mask).as_float() * digits, b);
    // Rounding can leave the quotient one too large, and never too small.
    const Term next = fma(-apply(Op::floor, {rest / divisor}), divisor, rest);
    return select(next < 0.0, next + divisor, next);
  };
  const Term start = select((a < kInfinity) & (b > 0.0), a, kNan);
  const auto divide = [&](Term first) {
    return iterate(first, [&](Term rest) { return rest >= b; }, step);
  };
  const Term scaled = divide(divide(start) * up);
  return flip_sign(scaled * select(tiny, 1 / (range * range), x.like(1.0)), x);
}

std::optional<Term> formula(Op op, std::span<const Term> operands, const MathOptions& options) {
  const Term x = operands[0];
  switch (op) {
    case Op::exp:
      return exp(x, options);
    case Op::exp2:
      return exp2(x, options);
    case Op::log:
      return log(x);
    case Op::log2:
      return log2(x);
    case Op::tanh:
      return tanh(x, options);
    case Op::erf:
      return erf(x, options);
    case Op::rsqrt:
      return rsqrt(x, options);
    case Op::sin:
    case Op::cos:
      if (!options.fma && !is_single(x)) return std::nullopt;
      return op == Op::sin ? sin(x, options) : cos(x, options);
    case Op::pow:
    case Op::remainder:
      if (!options.fma) return std::nullopt;
      return op == Op::pow ? pow(x, operands[1]) : remainder(x, operands[1]);
    default:
      return std::nullopt;
  }
}

}  // namespace
}  // namespace math

void expand_math(Kernel& kernel, const MathOptions& options) {
  substitute(kernel, [&](const Node& node, std::span<const Term> operands) -> std::optional<Term> {
    const Type type = operands[0].type();
    if (!is_floating(type.dtype) || (!options.scalars && !type.is_vector())) return std::nullopt;
    return math::formula(node.op, operands, options);
  });
}

}  // namespace heddle::ir
