#include <bit>
#include <cmath>

#include "ir/integer_facts.h"
#include "ir/passes.h"
#include "ir/term.h"

namespace heddle::ir {
namespace {

__extension__ using Wide = unsigned __int128;

/// x / divisor is x * factor >> shift.
struct Reciprocal {
  Wide factor;
  int shift;
};

/// The factor is 2^shift / divisor rounded up. That is exact for every x up to `limit` once the
/// excess that it gives them is under 1 / divisor.
Reciprocal find_reciprocal(std::uint64_t divisor, std::uint64_t limit, int least_shift) {
  for (int shift = least_shift;; ++shift) {
    const Wide power = Wide{1} << shift;
    const Wide factor = (power + divisor - 1) / divisor;
    if ((factor * divisor - power) * limit < power) return {factor, shift};
  }
}

/// For an `x` from 0 to `limit`.
Term natural_quotient(Term x, std::uint64_t divisor, std::uint64_t limit) {
  if (divisor > limit) return x.like(0);
  // Shifting first shortens the factor, and lets `analyze_uniformity` see a thread's subgroup.
  if (const int zeros = std::countr_zero(divisor); zeros > 0) {
    return natural_quotient(x >> zeros, divisor >> zeros, limit >> zeros);
  }
  if (divisor == 1) return x;
  if (divisor > limit / 2) return (x >= divisor).cast(x.dtype());
  const Reciprocal small = find_reciprocal(divisor, limit, 0);
  if (small.factor <= largest(x.dtype()) / limit) {
    return (x * static_cast<std::uint64_t>(small.factor)) >> small.shift;
  }
  const int width = x.width();
  const auto [factor, shift] = find_reciprocal(divisor, limit, width);
  const Term bits = x.cast(bits_of(x.dtype()));
  const Term high = multiply_high(bits, static_cast<std::uint64_t>(factor));
  if (factor >> width == 0) return (high >> (shift - width)).cast(x.dtype());
  // The factor's top bit stands for x itself, and halving first keeps the sum from overflowing.
  return (((x - high) >> 1) + high) >> (shift - width - 1);
}

Term signed_quotient(Term x, std::uint64_t divisor) {
  if (divisor == 1) return x;
  const int width = x.width();
  const Term negative = x >> (width - 1);
  if (std::has_single_bit(divisor)) {
    return (x + (negative & (divisor - 1))) >> std::countr_zero(divisor);
  }
  const auto [factor, shift] = find_reciprocal(divisor, largest(x.dtype()) + 1, width);
  // A factor with its top bit set is taken as negative, which leaves the product short by x.
  const Term high = multiply_high(x, static_cast<std::uint64_t>(factor));
  return ((factor > largest(x.dtype()) ? high + x : high) >> (shift - width)) - negative;
}

Term integer_division(Op op, Term x, std::uint64_t bits, std::optional<std::uint64_t> limit) {
  const bool negative = bits > largest(x.dtype());
  const std::uint64_t size = negative ? -bits & largest(bits_of(x.dtype())) : bits;
  if (is_unsigned_integer(x.dtype()) && !limit) limit = largest(x.dtype());
  if (op == Op::remainder && limit && std::has_single_bit(size)) return x & (size - 1);
  const Term quotient = limit ? natural_quotient(x, size, *limit) : signed_quotient(x, size);
  if (op == Op::remainder) return x - quotient * size;
  return negative ? -quotient : quotient;
}

std::optional<Term> float_division(Term x, std::uint64_t bits) {
  const double divisor = as_real(x.dtype(), bits);
  int exponent = 0;
  const bool power_of_two = std::abs(std::frexp(divisor, &exponent)) == 0.5;
  const int most = x.dtype() == DType::f32 ? 126 : 1022;
  if (!power_of_two || std::abs(exponent - 1) > most) return std::nullopt;
  return x * (1 / divisor);
}

}  // namespace

void divide_by_constants(Kernel& kernel) {
  const std::vector<IntegerFacts> facts = find_integer_facts(kernel);
  // Looked up beforehand, since an operand may be a new value by the time its node is reached.
  struct Division {
    std::uint64_t divisor = 0;
    std::optional<std::uint64_t> limit;
  };
  std::vector<Division> divisions(facts.size());
  walk(kernel.body, [&](const Node& node) {
    if (node.op != Op::divide && node.op != Op::remainder) return;
    divisions[node.result()] = {facts[node.operands[1]].constant.value_or(0),
                                facts[node.operands[0]].limit};
  });
  substitute(kernel, [&](const Node& node, std::span<const Term> operands) -> std::optional<Term> {
    const auto [divisor, limit] = divisions[node.result()];
    if (divisor == 0) return std::nullopt;
    const Term x = operands[0];
    if (is_integer(x.dtype())) return integer_division(node.op, x, divisor, limit);
    return node.op == Op::divide ? float_division(x, divisor) : std::nullopt;
  });
}

}  // namespace heddle::ir
