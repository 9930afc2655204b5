// Random arithmetic. What the IR leaves open is kept out: the bits of a NaN, the sign of the
// smaller of two zeros, whether a product is fused, division by zero and casts out of range.
#include <cmath>

#include "ir/emitter.h"
#include "ir/evaluate.h"
#include "kernel/random/generator.h"

namespace heddle::test {

using kernel::Combine;

DType Generator::any_dtype() {
  return one_in(4) ? DType::i32 : static_cast<DType>(below(static_cast<int>(DType::f64) + 1));
}

Combine Generator::any_combiner(DType dtype) {
  return static_cast<Combine>(dtype == DType::boolean ? 4 + below(3) : below(7));
}

Term Generator::any_constant(Type type) {
  if (is_floating(type.dtype))
    return model_.number(type, any_of({0.0, -0.0, 1.0, -1.0, 0.25, 3.0, -8.0, 0.3}));
  const std::uint64_t bits = one_in(2) ? below(20) - 3 : any_of(plan_.words);
  return model_.constant(type, ir::integer_bits(type.dtype, static_cast<std::int64_t>(bits)));
}

Term Generator::fresh(Type type) {
  // Threads read neighbours, one place, or places of their own.
  Term index = small(Plan::kWords / 4, one_in(2));
  if (one_in(2))
    index = model_.apply(Op::add, {index, model_.apply(Op::multiply, in_block_, type.lanes)});
  const Term words = model_.load(buffers_.words, index, type.lanes);
  words->uniform = index->uniform;
  if (type.dtype == DType::boolean)
    return model_.apply(Op::less, model_.cast(words, DType::u8), 99);
  if (!is_floating(type.dtype)) return model_.cast(words, type.dtype);
  if (one_in(2))
    return without_nan(model_.bitcast(model_.cast(words, ir::bits_of(type.dtype)), type));
  const Term whole = model_.cast(model_.cast(words, DType::i16), DType::f64);
  return model_.cast(model_.apply(Op::divide, whole, 997), type.dtype);
}

Term Generator::operand(Type type) {
  if (one_in(6)) return any_constant(type);
  for (int attempt = 0; attempt < 6; ++attempt) {
    const Term found = any_of(visible_);
    if (found->traced.dtype() == type.dtype) return with_lanes(found, type.lanes);
  }
  if (one_in(3)) return fresh(type);
  return convert(with_lanes(any_of(visible_), type.lanes), type.dtype);
}

Term Generator::with_lanes(const Term& x, int lanes) {
  const int has = x->traced.lanes();
  if (has == lanes) return x;
  std::vector<int> picked(lanes);
  const bool in_order = one_in(2);
  for (int next = below(has); int& lane : picked) lane = in_order ? next++ % has : below(has);
  return model_.pick(x, picked);
}

Term Generator::convert(Term x, DType dtype) {
  const DType from = x->traced.dtype();
  if (is_floating(from) && is_integer(dtype)) {
    const double most = std::ldexp(is_signed_integer(dtype) ? 0.75 : 1.5,
                                   from < DType::bf16 ? 7 : 8 * size_of(dtype) - 1);
    x = model_.apply(Op::max, model_.apply(Op::min, x, most), is_signed_integer(dtype) ? -most : 0);
  }
  return model_.cast(x, dtype);
}

Term Generator::without_nan(const Term& x) {
  if (!is_floating(x->traced.dtype())) return x;
  const Term nan = model_.apply(Op::not_equal, {x, x});
  return model_.apply(Op::select, {nan, model_.number(x->traced.type(), 1.5), x});
}

Term Generator::small(int limit, bool uniform) {
  Term x = block_;
  for (int attempt = 0; attempt < 8; ++attempt) {
    const Term found = any_of(visible_);
    if (found->uniform != uniform || !is_integer(found->traced.dtype())) continue;
    x = model_.cast(with_lanes(found, 1), DType::i32);
    break;
  }
  x = model_.apply(Op::add, x, below(limit));
  return model_.apply(Op::remainder, model_.apply(Op::bit_and, x, 0xffff), limit);
}

Term Generator::condition(bool uniform) {
  if (!uniform && one_in(3)) return operand(DType::boolean);
  if (!uniform && one_in(3)) return model_.apply(Op::less, in_block_, below(plan_.block_threads()));
  const Term x = small(5, uniform);
  return model_.apply(Op::less, x, 1 + below(4));
}

Term Generator::integer_operation(const Term& a) {
  const Type type = a->traced.type();
  if (one_in(5)) {
    return model_.apply(any_of({Op::negate, Op::abs, Op::bit_not, Op::count_ones, Op::leading_zeros,
                                Op::reverse_bits}),
                        {a});
  }
  const Term b = one_in(3) ? any_constant(type) : operand(type);
  if (one_in(4)) {
    const Term zero = model_.apply(Op::equal, b, 0);
    const Term divisor = model_.apply(Op::select, {zero, model_.number(type, 7), b});
    return model_.apply(any_of({Op::divide, Op::remainder}), {a, divisor});
  }
  return model_.apply(any_of({Op::add, Op::add, Op::subtract, Op::multiply, Op::multiply, Op::min,
                              Op::max, Op::bit_and, Op::bit_or, Op::bit_xor, Op::shift_left,
                              Op::shift_right, Op::multiply_high}),
                      {a, b});
}

Term Generator::float_operation(const Term& a) {
  const Type type = a->traced.type();
  if (one_in(4)) {
    return model_.apply(any_of({Op::negate, Op::abs, Op::sqrt, Op::floor, Op::ceil, Op::round}),
                        {a});
  }
  const Term b = operand(type);
  const bool wide = !ir::is_small_float(type.dtype);
  if (wide && one_in(8)) return model_.apply(Op::fma, {a, b, operand(type)});
  const Op op =
      any_of({Op::add, Op::subtract, Op::multiply, Op::divide, Op::remainder, Op::min, Op::max});
  if (wide && (op == Op::multiply || op == Op::divide)) {
    // Products of halves are exact, and a quotient may become a product.
    const auto halved = [&](const Term& x) {
      return model_.cast(model_.cast(x, DType::f16), type.dtype);
    };
    return model_.apply(op, {halved(a), halved(b)});
  }
  const Term result = model_.apply(op, {a, b});
  return op == Op::min || op == Op::max ? model_.apply(Op::add, result, 0) : result;
}

Term Generator::reshape(const Term& a) {
  const Type type = a->traced.type();
  if (type.lanes < 16 && one_in(3)) return model_.concatenate(a, operand(type));
  if (type.is_vector() && !is_floating(type.dtype) && one_in(2))
    return model_.reduce(a, any_combiner(type.dtype));
  const DType to = any_dtype();
  const int lanes = type.bytes() / size_of(to);
  if (type.dtype == DType::boolean || to == DType::boolean || lanes < 1 || lanes > 16) {
    return with_lanes(a, any_lanes());
  }
  return without_nan(model_.bitcast(without_nan(a), {to, lanes}));
}

Term Generator::operation() {
  // Recent values come more often, which makes chains.
  const Term a = one_in(2) ? visible_.back() : any_of(visible_);
  const Type type = a->traced.type();
  switch (below(12)) {
    case 0:
      return fresh({any_dtype(), any_lanes()});
    case 1:
    case 2:
      return convert(a, any_dtype());
    case 3:
      return reshape(a);
    case 4:
      return model_.apply(Op::select, {operand({DType::boolean, type.lanes}), a, operand(type)});
    case 5: {
      const Op op = any_of({Op::equal, Op::not_equal, Op::less, Op::less_equal});
      return model_.apply(op, {a, operand(type)});
    }
    default:
      if (is_floating(type.dtype)) return float_operation(a);
      if (is_integer(type.dtype)) return integer_operation(a);
      const Term b = model_.apply(Op::bit_not, {operand(type)});
      return model_.apply(any_of({Op::bit_and, Op::bit_or, Op::bit_xor}), {a, b});
  }
}

void Generator::observe(const Term& x) {
  const Type type = x->traced.type();
  Term bits = without_nan(x);
  if (is_floating(type.dtype)) bits = model_.bitcast(bits, {ir::bits_of(type.dtype), type.lanes});
  if (size_of(type.dtype) == 8) {
    bits = model_.apply(Op::add, {bits, model_.apply(Op::shift_right, bits, 32)});
  }
  bits = model_.cast(bits, DType::u32);
  const int row = static_cast<int>(rows_.size()) % Plan::kRows;
  rows_.push_back(x->origin);
  const Term first = model_.apply(Op::multiply, block_, plan_.block_threads());
  const Term index =
      model_.apply(Op::add, model_.apply(Op::add, {first, in_block_}), row * plan_.threads());
  Term hash = model_.load(buffers_.log, index, 1);
  for (int lane = 0; lane < type.lanes; ++lane) {
    hash =
        model_.apply(Op::add, {model_.apply(Op::multiply, hash, 257), model_.pick(bits, {lane})});
  }
  model_.store(buffers_.log, index, hash);
}

}  // namespace heddle::test
