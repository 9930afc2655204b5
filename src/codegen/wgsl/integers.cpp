// WGSL has no integers narrower than 32 bits, and what wgpu adds for 64 is little.
#include "codegen/wgsl/passes.h"

namespace heddle::codegen::wgsl {
namespace {

/// The upper half of a product, from the products of its operands' halves.
Term upper_product(Term a, Term b) {
  const int half = a.width() / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  const Term x = a.as_unsigned();
  const Term y = b.as_unsigned();
  const Term first = (x >> half) * (y & mask) + (((x & mask) * (y & mask)) >> half);
  const Term second = (x & mask) * (y >> half) + (first & mask);
  const Term high = (x >> half) * (y >> half) + (first >> half) + (second >> half);
  if (!is_signed_integer(a.dtype())) return high;
  return high.as_signed() - select(a < 0, b, 0) - select(b < 0, a, 0);
}

Term magnitude(Term x) { return is_signed_integer(x.dtype()) ? select(x < 0, 0 - x, x) : x; }

/// Dividing by zero gives zero, as in `evaluate`. Only unsigned division is left to the adapter.
Term integer_division(Op op, Term a, Term b) {
  Term quotient = (magnitude(a).as_unsigned() / magnitude(b).as_unsigned()).bitcast(a.dtype());
  if (is_signed_integer(a.dtype())) quotient = select((a ^ b) < 0, 0 - quotient, quotient);
  return select(b == 0, 0, op == Op::divide ? quotient : a - quotient * b);
}

Term on_both_words(Op op, Term x) {
  const Term high_word = (x.as_unsigned() >> 32).cast(DType::u32);
  const Term low = apply(op, {x.cast(DType::u32)}).cast(x.dtype());
  const Term high = apply(op, {high_word}).cast(x.dtype());
  if (op == Op::count_ones) return low + high;
  return op == Op::leading_zeros ? select(high_word == 0, low + 32, high) : (low << 32) | high;
}

bool counts_bits(Op op) { return ir::info(op).signature == ir::Signature::integer1; }

/// For operands of 32 or 64 bits.
std::optional<Term> wide_integer_formula(Op op, std::span<const Term> in) {
  const Term x = in[0];
  switch (op) {
    case Op::negate:
      return 0 - x;
    case Op::abs:
      return magnitude(x);
    case Op::min:
      return select(x < in[1], x, in[1]);
    case Op::max:
      return select(x < in[1], in[1], x);
    case Op::multiply_high:
      return upper_product(x, in[1]);
    case Op::divide:
    case Op::remainder:
      return integer_division(op, x, in[1]);
    default:
      if (counts_bits(op) && x.width() == 64) return on_both_words(op, x);
      return std::nullopt;
  }
}

Term in_one_word(Term x) { return x.cast(is_signed_integer(x.dtype()) ? DType::i32 : DType::u32); }

Term narrow_integer_formula(Op op, std::span<const Term> in) {
  const int width = in[0].width();
  if (counts_bits(op)) {
    const Term found = apply(op, {in[0].as_unsigned().cast(DType::u32)});
    if (op == Op::count_ones) return found;
    return op == Op::leading_zeros ? found - (32 - width) : found >> (32 - width);
  }
  Terms wide;
  for (const Term operand : in) wide.push_back(in_one_word(operand));
  if (op == Op::multiply_high) return (wide[0] * wide[1]) >> width;
  if (op == Op::shift_left || op == Op::shift_right) wide[1] = wide[1] & (width - 1);
  if (const auto result = wide_integer_formula(op, wide)) return *result;
  return wide.size() == 1 ? apply(op, {wide[0]}) : apply(op, {wide[0], wide[1]});
}

std::optional<Term> integer_formula(Op op, std::span<const Term> in, DType result) {
  const Term x = in[0];
  const auto is_narrow = [](DType dtype) { return is_integer(dtype) && size_of(dtype) < 4; };
  if (op == Op::cast) {
    if (is_floating(result) && is_narrow(x.dtype())) return x.cast(DType::i32).cast(result);
    if (is_floating(x.dtype()) && is_narrow(result)) return x.cast(DType::i32).cast(result);
    return std::nullopt;
  }
  const bool on_bits = ir::info(op).signature == ir::Signature::bits2 ||
                       (op == Op::bit_not && x.dtype() == DType::boolean);
  if (op == Op::select || on_bits || is_floating(x.dtype())) return std::nullopt;
  return x.width() < 32 ? narrow_integer_formula(op, in).cast(result)
                        : wide_integer_formula(op, in);
}

/// A bitcast between different numbers of lanes.
Term regroup(Term x, Type to) {
  Emitter& out = x.out();
  const Term bits = x.as_unsigned();
  const DType word = ir::bits_of(to.dtype);
  const int lanes = x.type().lanes;
  if (to.lanes < lanes) {
    const int parts = lanes / to.lanes;
    Term whole(out, out.constant({word, to.lanes}, 0));
    for (int i = 0; i < parts; ++i) {
      const Term part(out, out.slice(bits.id(), i, to.lanes, parts));
      whole = whole | (part.cast(word) << (i * x.width()));
    }
    return whole.bitcast(to.dtype);
  }
  const int parts = to.lanes / lanes;
  Values pieces;
  for (int i = 0; i < parts; ++i)
    pieces.push_back((bits >> (i * 8 * size_of(word))).cast(word).id());
  ir::Attributes order;
  for (int i = 0; i < to.lanes; ++i) order.push_back(i % parts * lanes + i / parts);
  return Term(out, out.pick(out.concatenate(pieces), order)).bitcast(to.dtype);
}

}  // namespace

void lower_integers(ir::Kernel& kernel) {
  ir::replace_nodes(kernel, [&](const Node& node, Emitter& out) -> std::optional<Values> {
    if (node.op != Op::bitcast && !ir::is_lanewise(node.op)) return std::nullopt;
    const Terms in = terms_of(out, node.operands);
    const Type result = out.type(node.result());
    if (node.op == Op::bitcast) {
      if (result.lanes == in[0].type().lanes) return std::nullopt;
      return Values{regroup(in[0], result).id()};
    }
    const std::optional<Term> formula = integer_formula(node.op, in, result.dtype);
    if (!formula) return std::nullopt;
    return Values{formula->id()};
  });
}

}  // namespace heddle::codegen::wgsl
