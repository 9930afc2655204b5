// Conversions between dtypes.
#include "base/fail.h"
#include "codegen/ptx/scalar.h"
#include "ir/evaluate.h"

namespace heddle::codegen::ptx {

using ir::Op;

namespace {

constexpr int kFirstWithPairConversions = 80;

Operand word(Assembly& out, const std::string& opcode, const Operands& inputs) {
  return out.compute(Width::b32, opcode, inputs);
}

std::string hex(std::uint32_t bits) { return fmt::format("{:#x}", bits); }

Operand is_nan(Assembly& out, const Operand& value) {
  return out.compute(Width::predicate, "setp.nan.f32", {value, value});
}

Operand convert_integer(Assembly& out, DType from, DType to, const Operand& value) {
  if (size_of(to) == 8) {
    if (size_of(from) == 8) return value;
    return out.compute(Width::b64, is_signed_integer(from) ? "cvt.s64.s32" : "cvt.u64.u32",
                       {value});
  }
  const bool holds_all =
      size_of(to) > size_of(from) && (is_signed_integer(to) || !is_signed_integer(from));
  if (holds_all) return value;
  return extract(out, to, {size_of(from) == 8 ? word(out, "cvt.u32.u64", {value}) : value});
}

Operand from_half(Assembly& out, const Piece& piece) {
  const Operands halves{out.fresh(Width::b16), out.fresh(Width::b16)};
  out.emit("mov.b32", {braced(halves), in_register(out, Width::b32, piece.word)});
  return word(out, "cvt.f32.f16", {halves.at(piece.byte / 2)});
}

/// An f32's bits plus `bias`, less the lowest `dropped` of them: nearest, with ties to even.
Operand round_off(Assembly& out, const Operand& bits, int dropped, std::uint32_t bias) {
  const Operand odd = word(out, "bfe.u32", {bits, std::to_string(dropped), "1"});
  const Operand raised = word(out, "add.u32", {bits, hex(bias + (1U << (dropped - 1)) - 1)});
  return word(out, "shr.u32", {word(out, "add.u32", {raised, odd}), std::to_string(dropped)});
}

/// The hardware's conversions saturate, where the IR overflows.
Operand to_eight_bits(Assembly& out, DType to, const Operand& bits) {
  const bool e4m3 = to == DType::f8_e4m3;
  const std::uint32_t smallest_normal = e4m3 ? 0x3c800000 : 0x38800000;
  // The f32 whose last place is worth one subnormal step, so that adding it rounds to such steps.
  const std::uint32_t unit = e4m3 ? 0x46800000 : 0x43000000;
  const Operand size = word(out, "and.b32", {bits, "0x7fffffff"});
  const Operand normal = round_off(out, size, e4m3 ? 20 : 21, 0x800000 - smallest_normal);
  const Operand shifted = word(out, "add.rn.f32", {size, literal(out, DType::f32, unit)});
  const Operand subnormal = word(out, "sub.u32", {shifted, hex(unit)});
  const Operand tiny = out.compute(Width::predicate, "setp.lt.u32", {size, hex(smallest_normal)});
  Operand code = word(out, "selp.u32", {subnormal, normal, tiny});
  code = word(out, "min.u32", {code, e4m3 ? "0x7f" : "0x7c"});
  code = word(out, "selp.u32", {"0x7f", code, is_nan(out, bits)});
  const Operand sign = word(out, "and.b32", {word(out, "shr.u32", {bits, "24"}), "0x80"});
  return word(out, "or.b32", {code, sign});
}

}  // namespace

Operand convert(Assembly& out, DType from, DType to, const Operand& value) {
  if (from == to) return value;
  if (from == DType::boolean) {
    return arithmetic(out, Op::select, to,
                      {value, literal(out, to, ir::integer_bits(to, 1)), literal(out, to, 0)});
  }
  const Operand source = in_register(out, width_of(from), value);
  if (to == DType::boolean)
    return arithmetic(out, Op::not_equal, from, {source, literal(out, from, 0)});
  if (is_integer(from) && is_integer(to)) return convert_integer(out, from, to, source);
  const char* rounding = is_integer(to) ? ".rzi" : from == DType::f32 ? "" : ".rn";
  const std::string opcode =
      fmt::format("cvt{}.{}.{}", rounding, register_type(to), register_type(from));
  return extract(out, to, {out.compute(width_of(to), opcode, {source})});
}

Operand widen_float(Assembly& out, DType from, const Piece& piece) {
  if (from == DType::f16) return from_half(out, piece);
  if (from == DType::bf16) {
    return piece.byte == 0 ? word(out, "shl.b32", {piece.word, "16"})
                           : word(out, "and.b32", {piece.word, "0xffff0000"});
  }
  // An e5m2 is the upper byte of an f16.
  const Operand upper = word(out, "prmt.b32", {piece.word, "0", hex(0x4404 | piece.byte << 4)});
  if (from == DType::f8_e5m2) return from_half(out, {upper});
  // An e4m3, one place lower, is an f16 that is 256 times too small.
  const Operand size = word(out, "and.b32", {upper, "0x7f00"});
  const Operand half = word(
      out, "or.b32", {word(out, "and.b32", {upper, "0x8000"}), word(out, "shr.u32", {size, "1"})});
  const Operand nan = out.compute(Width::predicate, "setp.eq.u32", {size, "0x7f00"});
  return word(out, "mul.rn.f32",
              {from_half(out, {word(out, "selp.u32", {"0x7fff", half, nan})}), "0f43800000"});
}

Operand narrow_float(Assembly& out, DType to, const Operand& value, int capability) {
  const Operand bits = in_register(out, Width::b32, value);
  if (size_of(to) == 1) return to_eight_bits(out, to, bits);
  if (capability >= kFirstWithPairConversions)
    return narrow_pair(out, to, bits, literal(out, DType::f32, 0), capability);
  if (to == DType::f16)
    return word(out, "cvt.u32.u16", {out.compute(Width::b16, "cvt.rn.f16.f32", {bits})});
  return word(out, "selp.u32", {"0x7fff", round_off(out, bits, 16, 0), is_nan(out, bits)});
}

Operand narrow_pair(Assembly& out, DType to, const Operand& low, const Operand& high,
                    int capability) {
  if (capability >= kFirstWithPairConversions)
    return word(out, fmt::format("cvt.rn.{}x2.f32", to), {high, low});
  return word(
      out, "prmt.b32",
      {narrow_float(out, to, low, capability), narrow_float(out, to, high, capability), "0x5410"});
}

}  // namespace heddle::codegen::ptx
