#include "codegen/wgsl/soft_float.h"

#include <array>

#include "codegen/wgsl/passes.h"

namespace heddle::codegen::wgsl::soft {
namespace {

struct Format {
  explicit Format(DType dtype)
      : fraction_bits(std::array{3, 2, 10, 7, 23, 52}.at(static_cast<int>(dtype) -
                                                         static_cast<int>(DType::f8_e4m3))),
        sign(std::uint64_t{1} << (8 * size_of(dtype) - 1)),
        bias(static_cast<int>(sign >> (fraction_bits + 1)) - 1),
        nan(sign - 1),
        overflow(dtype == DType::f8_e4m3 ? nan : nan >> fraction_bits << fraction_bits),
        unit(std::uint64_t{1} << fraction_bits) {}

  int fraction_bits;
  std::uint64_t sign;
  int bias;
  std::uint64_t nan;
  std::uint64_t overflow;  ///< The first code past the finite ones: infinity, where there is one.
  std::uint64_t unit;      ///< The lowest bit of the exponent.
};

/// digits * 2^exponent. The lowest digit may stand for any that were dropped below it.
struct Number {
  Term negative;
  Term exponent;  ///< i32.
  Term digits;    ///< u32 or u64.
};

/// A float, with the highest of its digits set unless it is zero.
struct Unpacked : Number {
  Term zero;
  Term infinite;
  Term nan;
};

// Below every other exponent and every sum of two, so that a zero is never the larger operand.
constexpr int kExponentOfZero = -(1 << 16);

Term leading_zeros(Term x) { return apply(Op::leading_zeros, {x}); }

Unpacked unpack(Term x, DType word) {
  const Format format(x.dtype());
  const Term bits = x.as_unsigned().cast(word);
  const Term size = bits & format.nan;
  const Term field = (size >> format.fraction_bits).cast(DType::i32);
  const Term digits = select(field == 0, size, (size & (format.unit - 1)) | format.unit);
  const Term zeros = leading_zeros(digits);
  const Term exponent =
      max(field, 1) - (format.bias + format.fraction_bits) - zeros.cast(DType::i32);
  const Term nan = size >= std::min(format.overflow + 1, format.nan);
  return {{bits != size, select(size == 0, kExponentOfZero, exponent), digits << zeros},
          size == 0,
          (size == format.overflow) & ~nan,
          nan};
}

Unpacked unpack(Term x) { return unpack(x, ir::bits_of(x.dtype())); }

/// By any i32 that is not negative. The lowest bit is set if one that was set is lost.
Term shift_right_sticky(Term x, Term count) {
  const Term by = min(count, x.width() - 1).cast(x.dtype());
  const Term kept = x >> by;
  return kept | ((kept << by) != x).cast(x.dtype());
}

/// The code of the number's size.
Term rounded_size(const Number& number, const Format& format) {
  const int top = number.digits.width() - 1;
  const Term zeros = leading_zeros(number.digits);
  const Term field = number.exponent - zeros.cast(DType::i32) + (top + format.bias);
  // Two bits are kept beyond the last place. A carry out of the fraction lands in the exponent.
  const Term guarded = shift_right_sticky(number.digits << zeros,
                                          max(1 - field, 0) + (top - format.fraction_bits - 2));
  const Term digits = (guarded + 1 + ((guarded >> 2) & 1)) >> 2;
  const Term base = min(max(field - 1, 0), 2 * format.bias + 1).cast(digits.dtype());
  return select(number.digits == 0, 0,
                min((base << format.fraction_bits) + digits, format.overflow));
}

Term with_sign(Term size, Term negative, DType dtype) {
  const Term bits = select(negative, size | Format(dtype).sign, size);
  return bits.cast(ir::bits_of(dtype)).bitcast(dtype);
}

Term pack(const Number& number, Term infinite, Term nan, DType dtype) {
  const Format format(dtype);
  const Term size = select(infinite, format.overflow, rounded_size(number, format));
  return with_sign(select(nan, format.nan, size), number.negative, dtype);
}

/// An integer of two words.
struct Wide {
  Term high;
  Term low;
};

Wide choose(Term condition, const Wide& a, const Wide& b) {
  return {select(condition, a.high, b.high), select(condition, a.low, b.low)};
}

Wide negated_if(Term condition, const Wide& x) {
  return choose(condition, {~x.high + (x.low == 0).cast(x.low.dtype()), 0 - x.low}, x);
}

Wide shift_right_sticky(const Wide& x, Term count) {
  const int width = x.low.width();
  const Term by = count.cast(x.low.dtype());
  const Term beyond = shift_right_sticky(x.high, max(count - width, 0));
  return choose(count >= width, {by.like(0), beyond | (x.low != 0).cast(by.dtype())},
                {x.high >> by, shift_right_sticky(x.low, count) | (x.high << 1 << ~by)});
}

Term to_integer(Term x, DType to) {
  const Unpacked number = unpack(x, DType::u64);
  const Term size =
      select(number.exponent > -64, number.digits >> (0 - number.exponent).cast(DType::u64), 0);
  return select(number.negative, 0 - size, size).cast(to);
}

Term from_integer(Term x, DType to) {
  const Term wide = x.cast(is_signed_integer(x.dtype()) ? DType::i64 : DType::u64);
  const Number number{wide < 0, x.cast(DType::i32).like(0), abs(wide).as_unsigned()};
  return with_sign(rounded_size(number, Format(to)), number.negative, to);
}

}  // namespace

Term fused_multiply_add(Term a, Term b, Term c) {
  const Unpacked x = unpack(a);
  const Unpacked y = unpack(b);
  const Unpacked z = unpack(c);
  const int width = a.width();
  const DType word = x.digits.dtype();
  // Both leave two bits at the top, for a carry and a sign. They end in so many zeros that a shift
  // loses nothing unless one is by far the smaller, and then little cancels.
  const Wide product{multiply_high(x.digits >> 1, y.digits >> 1),
                     (x.digits >> 1) * (y.digits >> 1)};
  const Wide addend{z.digits >> 2, z.digits.like(0)};
  const Term product_exponent = x.exponent + y.exponent + 2;
  const Term addend_exponent = z.exponent + (2 - width);
  const Term product_negative = x.negative ^ y.negative;

  const Term product_leads = product_exponent >= addend_exponent;
  const Wide first = choose(product_leads, product, addend);
  const Wide second = negated_if(product_negative ^ z.negative,
                                 shift_right_sticky(choose(product_leads, addend, product),
                                                    abs(product_exponent - addend_exponent)));
  const Term low = first.low + second.low;
  const Term high = first.high + second.high + (low < first.low).cast(word);
  const Term flips = high.as_signed() < 0;
  const Wide sum = negated_if(flips, {high, low});

  const Term zeros = leading_zeros(sum.high);
  const Term most =
      (sum.high << zeros) | (sum.low >> 1 >> ~zeros) | ((sum.low << zeros) != 0).cast(word);
  const Term digits = select(sum.high == 0, sum.low, most);
  const Term exponent = max(product_exponent, addend_exponent) + width - zeros.cast(DType::i32);

  const Term product_infinite = x.infinite | y.infinite;
  const Term finite_negative = select(digits == 0, product_negative & z.negative,
                                      select(product_leads, product_negative, z.negative) ^ flips);
  const Term negative =
      select(product_infinite, product_negative, select(z.infinite, z.negative, finite_negative));
  const Term undefined =
      product_infinite & (x.zero | y.zero | (z.infinite & (product_negative ^ z.negative)));
  return pack({negative, exponent, digits}, product_infinite | z.infinite,
              x.nan | y.nan | z.nan | undefined, a.dtype());
}

Term quotient(Term a, Term b) {
  const Unpacked x = unpack(a);
  const Unpacked y = unpack(b);
  const int steps = Format(a.dtype()).fraction_bits + 4;
  const Term divisor = y.digits >> 1;
  const Terms last =
      repeat(steps, {divisor.like(0), x.digits >> 1}, [&](const Terms& now) -> Terms {
        const Term fits = now[1] >= divisor;
        return {(now[0] << 1) | fits.cast(divisor.dtype()), select(fits, now[1] - divisor, now[1])
                                                                << 1};
      });
  const Term digits = (last[0] << 1) | (last[1] != 0).cast(divisor.dtype());
  return pack(
      {x.negative ^ y.negative, x.exponent - y.exponent - steps, select(y.infinite, 0, digits)},
      x.infinite | y.zero, x.nan | y.nan | (x.infinite & y.infinite) | (x.zero & y.zero),
      a.dtype());
}

Term square_root(Term x) {
  const Unpacked number = unpack(x);
  const int steps = Format(x.dtype()).fraction_bits + 3;
  const Term odd = number.exponent & 1;
  const Term zero = number.digits.like(0);
  // The root, what is left of the square, and the digits that have not been used.
  const Terms first{zero, zero, number.digits >> odd.cast(zero.dtype())};
  const Terms last = repeat(steps, first, [&](const Terms& now) -> Terms {
    const Term rest = (now[1] << 2) | (now[2] >> (x.width() - 2));
    const Term trial = (now[0] << 2) | 1;
    const Term fits = rest >= trial;
    return {(now[0] << 1) | fits.cast(zero.dtype()), select(fits, rest - trial, rest), now[2] << 2};
  });
  const Term exponent = ((number.exponent + odd) >> 1) + (x.width() / 2 - steps - 1);
  return pack({number.negative, exponent, (last[0] << 1) | (last[1] != 0).cast(zero.dtype())},
              number.infinite, number.nan | (number.negative & ~number.zero), x.dtype());
}

Term to_whole(Op op, Term x) {
  const Format format(x.dtype());
  const Term size = x.as_unsigned() & format.nan;
  const Term negative = size != x.as_unsigned();
  const Term one = x.like(1.0).as_unsigned();
  const Term places = (format.bias + format.fraction_bits) - (size >> format.fraction_bits);
  const Term fraction = (size.like(1) << places) - 1;
  const Term away = op == Op::floor ? negative : ~negative;
  const Term rise =
      op == Op::round ? (fraction >> 1) + ((size >> places) & 1) : select(away, fraction, 0);
  const Term reaches_one = op == Op::round ? size > one - format.unit : away & (size != 0);
  const Term whole = select(size < one, select(reaches_one, one, 0), (size + rise) & ~fraction);
  return with_sign(select(places.as_signed() > 0, whole, size), negative, x.dtype());
}

Term compare(Op op, Term a, Term b) {
  const Format format(a.dtype());
  const auto size = [&](Term x) { return x.as_signed() & format.nan; };
  const auto rank = [&](Term x) { return select(x.as_signed() < 0, 0 - size(x), size(x)); };
  const Term ordered = (size(a) <= format.overflow) & (size(b) <= format.overflow);
  const Term holds = apply(op, {rank(a), rank(b)});
  return op == Op::not_equal ? ~ordered | holds : ordered & holds;
}

Term convert(Term x, DType to) {
  if (!is_floating(to)) return to_integer(x, to);
  if (!is_floating(x.dtype())) return from_integer(x, to);
  const Unpacked number = unpack(x, x.width() == 64 || to == DType::f64 ? DType::u64 : DType::u32);
  return pack(number, number.infinite, number.nan, to);
}

}  // namespace heddle::codegen::wgsl::soft
