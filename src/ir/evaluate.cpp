#include "ir/evaluate.h"

#include <bit>
#include <cmath>

#include "base/fail.h"

namespace heddle::ir {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Unsigned128 = unsigned __int128;

template <class T>
T evaluate_real(Op op, T a, T b, T c) {
  switch (op) {
    case Op::add:
      return a + b;
    case Op::subtract:
      return a - b;
    case Op::multiply:
      return a * b;
    case Op::divide:
      return a / b;
    case Op::remainder:
      return std::fmod(a, b);
    case Op::min:
      return std::fmin(a, b);
    case Op::max:
      return std::fmax(a, b);
    case Op::negate:
      return -a;
    case Op::abs:
      return std::fabs(a);
    case Op::fma:
      return std::fma(a, b, c);
    case Op::pow:
      return std::pow(a, b);
    case Op::sqrt:
    case Op::fast_sqrt:
      return std::sqrt(a);
    case Op::rsqrt:
    case Op::fast_rsqrt:
      return 1 / std::sqrt(a);
    case Op::exp:
      return std::exp(a);
    case Op::exp2:
    case Op::fast_exp2:
      return std::exp2(a);
    case Op::log:
      return std::log(a);
    case Op::log2:
    case Op::fast_log2:
      return std::log2(a);
    case Op::sin:
    case Op::fast_sin:
      return std::sin(a);
    case Op::cos:
    case Op::fast_cos:
      return std::cos(a);
    case Op::tanh:
    case Op::fast_tanh:
      return std::tanh(a);
    case Op::fast_reciprocal:
      return 1 / a;
    case Op::erf:
      return std::erf(a);
    case Op::floor:
      return std::floor(a);
    case Op::ceil:
      return std::ceil(a);
    case Op::round:
      return std::nearbyint(a);
    default:
      fail<InternalError>("evaluate: {} is not an operation on floats", info(op).name);
  }
}

/// `T` is the 64-bit type of the operands' signedness; the caller wraps the result to `width` bits.
template <class T>
std::uint64_t evaluate_integer(Op op, T a, T b, int width) {
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  const bool by_minus_one = std::is_signed_v<T> && b == static_cast<T>(-1);
  switch (op) {
    case Op::add:
      return x + y;
    case Op::subtract:
      return x - y;
    case Op::multiply:
      return x * y;
    case Op::divide:
      return b == 0 || by_minus_one ? x * y : static_cast<std::uint64_t>(a / b);
    case Op::remainder:
      return b == 0 || by_minus_one ? 0 : a % b;
    case Op::min:
      return std::min(a, b);
    case Op::max:
      return std::max(a, b);
    case Op::negate:
      return -x;
    case Op::abs:
      return a > 0 ? x : -x;
    case Op::bit_and:
      return x & y;
    case Op::bit_or:
      return x | y;
    case Op::bit_xor:
      return x ^ y;
    case Op::bit_not:
      return ~x;
    case Op::shift_left:
      return x << (y % width);
    case Op::shift_right:
      return a >> (y % width);
    case Op::multiply_high: {
      using Wide = std::conditional_t<std::is_signed_v<T>, Int128, Unsigned128>;
      return static_cast<std::uint64_t>(static_cast<Wide>(a) * b >> width);
    }
    case Op::count_ones:
      return std::popcount(x << (64 - width));
    case Op::leading_zeros:
      return std::min(std::countl_zero(x << (64 - width)), width);
    case Op::reverse_bits: {
      std::uint64_t reversed = 0;
      for (int bit = 0; bit < width; ++bit) reversed = reversed << 1 | (x >> bit & 1);
      return reversed;
    }
    default:
      fail<InternalError>("evaluate: {} is not an operation on integers", info(op).name);
  }
}

template <class T>
std::uint64_t compare(Op op, T a, T b) {
  if (op == Op::equal) return a == b;
  if (op == Op::not_equal) return a != b;
  return op == Op::less ? a < b : a <= b;
}

template <class T>
std::uint64_t round_to(DType dtype, T value) {
  return real_bits(dtype,
                   dtype == DType::f64 ? static_cast<double>(value) : static_cast<float>(value));
}

std::uint64_t cast(DType from, DType to, std::uint64_t bits) {
  if (!is_floating(from)) {
    if (!is_floating(to)) return integer_bits(to, as_integer(from, bits));
    return from == DType::u64 ? round_to(to, bits) : round_to(to, as_integer(from, bits));
  }
  const double value = as_real(from, bits);
  if (is_floating(to)) return round_to(to, value);
  if (to == DType::boolean) return value != 0;
  if (value >= 0x1p63 && value < 0x1p64) {
    return integer_bits(to, static_cast<std::int64_t>(static_cast<std::uint64_t>(value)));
  }
  return value >= -0x1p63 && value < 0x1p63 ? integer_bits(to, static_cast<std::int64_t>(value))
                                            : 0;
}

}  // namespace

std::uint64_t integer_bits(DType dtype, std::int64_t value) {
  if (dtype == DType::boolean) return value != 0;
  if (is_floating(dtype)) return round_to(dtype, value);
  return static_cast<std::uint64_t>(value) & (~0ULL >> (64 - 8 * size_of(dtype)));
}

std::uint64_t real_bits(DType dtype, double value) {
  if (dtype == DType::f64) return std::bit_cast<std::uint64_t>(value);
  if (dtype == DType::f32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  return detail::encode_small_float(dtype, value);
}

std::int64_t as_integer(DType dtype, std::uint64_t bits) {
  const int unused = is_signed_integer(dtype) ? 64 - 8 * size_of(dtype) : 0;
  return static_cast<std::int64_t>(bits << unused) >> unused;
}

double as_real(DType dtype, std::uint64_t bits) {
  if (dtype == DType::f64) return std::bit_cast<double>(bits);
  if (dtype == DType::f32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  return detail::decode_small_float(dtype, static_cast<std::uint16_t>(bits));
}

std::string number_text(DType dtype, std::uint64_t bits) {
  if (dtype == DType::f64) return fmt::format("{}", as_real(dtype, bits));
  if (is_floating(dtype)) return fmt::format("{}", static_cast<float>(as_real(dtype, bits)));
  return dtype == DType::u64 ? std::to_string(bits) : std::to_string(as_integer(dtype, bits));
}

std::uint64_t evaluate(Op op, DType input, DType result, std::span<const std::uint64_t> operands) {
  const auto at = [&](std::size_t i) { return i < operands.size() ? operands[i] : 0; };
  if (op == Op::select) return at(0) != 0 ? at(1) : at(2);
  if (op == Op::cast) return cast(input, result, at(0));
  const bool comparing = info(op).signature == Signature::compare;
  if (is_floating(input)) {
    const double a = as_real(input, at(0));
    const double b = as_real(input, at(1));
    const double c = as_real(input, at(2));
    if (comparing) return compare(op, a, b);
    if (input == DType::f64) return real_bits(result, evaluate_real(op, a, b, c));
    return real_bits(result, evaluate_real(op, static_cast<float>(a), static_cast<float>(b),
                                           static_cast<float>(c)));
  }
  if (input == DType::boolean && op == Op::bit_not) return at(0) ^ 1U;
  const auto run = [&](auto a, auto b) {
    if (comparing) return compare(op, a, b);
    if (op == Op::abs && !is_signed_integer(input)) return at(0);
    const std::uint64_t wide = evaluate_integer(op, a, b, 8 * size_of(input));
    return integer_bits(result, static_cast<std::int64_t>(wide));
  };
  return is_signed_integer(input) ? run(as_integer(input, at(0)), as_integer(input, at(1)))
                                  : run(at(0), at(1));
}

}  // namespace heddle::ir
