#include "codegen/wgsl/arithmetic.h"

#include <fmt/ranges.h>

#include "base/fail.h"
#include "ir/operations.h"

namespace heddle::codegen::wgsl {
namespace {

using ir::Op;
using Operands = std::span<const std::string>;

const char* symbol_of(Op op) {
  constexpr std::pair<Op, const char*> kSymbols[] = {
      {Op::add, "+"},     {Op::subtract, "-"},   {Op::multiply, "*"}, {Op::divide, "/"},
      {Op::bit_and, "&"}, {Op::bit_or, "|"},     {Op::bit_xor, "^"},  {Op::equal, "=="},
      {Op::less, "<"},    {Op::less_equal, "<="}};
  for (const auto& [known, symbol] : kSymbols) {
    if (known == op) return symbol;
  }
  fail<InternalError>("wgsl: {} should have been lowered", ir::info(op).name);
}

std::string infix(Op op, const std::string& a, const std::string& b) {
  return fmt::format("({} {} {})", a, symbol_of(op), b);
}

std::string word_arithmetic(Op op, bool is_signed, Operands in) {
  switch (op) {
    case Op::shift_left:
      return fmt::format("{} << ({} & 31u)", in[0], in[1]);
    case Op::shift_right:
      return is_signed ? fmt::format("bitcast<u32>(int({}) >> ({} & 31u))", in[0], in[1])
                       : fmt::format("{} >> ({} & 31u)", in[0], in[1]);
    case Op::count_ones:
      return fmt::format("countOneBits({})", in[0]);
    case Op::leading_zeros:
      return fmt::format("countLeadingZeros({})", in[0]);
    case Op::reverse_bits:
      return fmt::format("reverseBits({})", in[0]);
    case Op::less:
    case Op::less_equal:
      if (is_signed) return infix(op, "int(" + in[0] + ")", "int(" + in[1] + ")");
      [[fallthrough]];
    default:
      return infix(op, in[0], in[1]);
  }
}

std::string long_arithmetic(Op op, bool is_signed, Operands in) {
  const char* suffix = is_signed ? "_signed" : "";
  if (op == Op::less_equal) return fmt::format("!long_less{}({}, {})", suffix, in[1], in[0]);
  return fmt::format("long_{}{}({}, {})", ir::info(op).name,
                     op == Op::less || op == Op::shift_right ? suffix : "", in[0], in[1]);
}

/// A float as WGSL computes with it, and back.
std::string as_real(DType dtype, const std::string& x) {
  if (dtype == DType::f16) return fmt::format("unpack2x16float({} | zero).x", x);
  return dtype == DType::f64 ? fmt::format("real({})", x) : x;
}
std::string from_real(DType dtype, const std::string& x) {
  if (dtype == DType::f16) return fmt::format("pack2x16float(vec2({}, 0.0f))", x);
  return fmt::format("{}({})", dtype == DType::f64 ? "bitcast<u64>" : "held", x);
}

std::string float_arithmetic(Op op, DType dtype, Operands operands, const WgslTraits& traits) {
  const bool single = dtype == DType::f32;
  const bool widens = single && !traits.divide32 && (op == Op::divide || op == Op::sqrt);
  std::vector<std::string> in;
  for (const std::string& operand : operands)
    in.push_back(widens ? "f64(" + operand + ")" : as_real(dtype, operand));
  // A compiler that sees the same value on both sides may forget that it can be a NaN. One that
  // sees a choice between the two sides of a comparison takes it for `min`, which drops a NaN.
  const bool compares = ir::info(op).signature == ir::Signature::compare;
  if (op == Op::subtract || op == Op::divide || compares)
    in[1] = fmt::format("{}({})", single && !widens ? "apart" : "held_f64", in[1]);

  if (compares) return infix(op, in[0], in[1]);
  // Nothing comes between those of a matrix product.
  if (op == Op::fma && single)
    return fmt::format("{}({})", traits.fma32 ? "fma" : "fused", fmt::join(in, ", "));
  const std::string_view function = op == Op::fast_rsqrt ? "inverseSqrt" : ir::info(op).name;
  const std::string result = in.size() == 2 ? infix(op, in[0], in[1])
                                            : fmt::format("{}({})", function, fmt::join(in, ", "));
  return from_real(dtype, widens ? "f32(" + result + ")" : result);
}

std::string integer_cast(DType from, DType to, std::string x) {
  if (to == DType::boolean)
    return size_of(from) == 8 ? fmt::format("!long_equal({}, Long())", x) : x + " != 0u";
  if (size_of(from) == 8 && size_of(to) == 8) return x;
  const int spare = 32 - 8 * size_of(from);
  if (from == DType::boolean) {
    x = fmt::format("u32({})", x);
  } else if (spare < 0) {
    x = fmt::format("low_word({})", x);
  } else if (spare > 0 && is_signed_integer(from)) {
    x = fmt::format("bitcast<u32>(int({0} << {1}u) >> {1}u)", x, spare);
  }
  if (size_of(to) == 4) return x;
  if (size_of(to) < 4) return fmt::format("{} & {:#x}u", x, (1 << 8 * size_of(to)) - 1);
  return is_signed_integer(from) ? fmt::format("join({0}, bitcast<u32>(int({0}) >> 31u))", x)
                                 : fmt::format("join({}, 0u)", x);
}

std::string conversion(DType from, DType to, const std::string& x) {
  if (!is_floating(from) && !is_floating(to)) return integer_cast(from, to, x);
  const std::string source =
      is_signed_integer(from) ? fmt::format("bitcast<{}>({})", from, x) : as_real(from, x);
  const std::string converted = fmt::format("{}({})", to == DType::f16 ? DType::f32 : to, source);
  return is_floating(to) ? from_real(to, converted)
                         : fmt::format("bitcast<u{}>({})", 8 * size_of(to), converted);
}

}  // namespace

const char* type_name(DType dtype) {
  if (dtype == DType::boolean) return "bool";
  if (dtype == DType::f32) return "f32";
  return size_of(dtype) == 8 ? "Long" : "u32";
}

std::string literal(DType dtype, std::uint64_t bits) {
  if (dtype == DType::boolean) return bits != 0 ? "true" : "false";
  // WGSL has no literal for an infinity or a NaN, and identities of 0 and 1 are not for those.
  if (dtype == DType::f32) return fmt::format("bitcast<f32>({:#x}u | zero)", bits);
  if (size_of(dtype) < 8) return fmt::format("{}u", bits);
  return fmt::format("join({}u, {}u)", bits & UINT32_MAX, bits >> 32);
}

std::string arithmetic(Op op, DType input, DType result, Operands in, const WgslTraits& traits) {
  const bool on_bools = input == DType::boolean;
  switch (op) {
    case Op::select:
      return fmt::format("select({}, {}, {})", in[2], in[1], in[0]);
    case Op::cast:
      return conversion(input, result, in[0]);
    case Op::bitcast:
      if (input != DType::f32 && result != DType::f32) return in[0];
      return fmt::format("bitcast<{}>({}{})", type_name(result), in[0],
                         result == DType::f32 ? " | zero" : "");
    case Op::not_equal:
      // wgpu's `!=` is false of a NaN.
      return "!" + arithmetic(Op::equal, input, result, in, traits);
    case Op::bit_not:
      return (on_bools ? "!" : "~") + in[0];
    case Op::bit_xor:
      if (on_bools) return in[0] + " != " + in[1];
      [[fallthrough]];
    case Op::bit_and:
    case Op::bit_or:
      return infix(op, in[0], in[1]);
    default:
      if (is_floating(input)) return float_arithmetic(op, input, in, traits);
      return size_of(input) == 8 ? long_arithmetic(op, is_signed_integer(input), in)
                                 : word_arithmetic(op, is_signed_integer(input), in);
  }
}

}  // namespace heddle::codegen::wgsl
