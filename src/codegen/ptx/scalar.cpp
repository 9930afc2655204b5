#include "codegen/ptx/scalar.h"

#include "base/fail.h"
#include "ir/evaluate.h"

namespace heddle::codegen::ptx {

using ir::Op;

namespace {

[[noreturn]] void refuse(Op op, DType dtype) {
  fail<InternalError>("codegen: ptx has no spelling for {} of {}", ir::info(op).name, dtype);
}

Operand bool_arithmetic(Assembly& out, Op op, const Operands& in) {
  const auto logic = [&](const std::string& name, const Operands& inputs) {
    return out.compute(Width::predicate, name + ".pred", inputs);
  };
  switch (op) {
    case Op::bit_and:
      return logic("and", in);
    case Op::bit_or:
      return logic("or", in);
    case Op::bit_xor:
    case Op::not_equal:
      return logic("xor", in);
    case Op::bit_not:
      return logic("not", in);
    case Op::equal:
      return logic("not", {logic("xor", in)});
    case Op::less:
      return logic("and", {logic("not", {in[0]}), in[1]});
    case Op::less_equal:
      return logic("or", {logic("not", {in[0]}), in[1]});
    case Op::select:
      return logic("or",
                   {logic("and", {in[0], in[1]}), logic("and", {logic("not", {in[0]}), in[2]})});
    default:
      refuse(op, DType::boolean);
  }
}

const char* comparison(Op op, DType dtype) {
  if (op == Op::not_equal) return is_floating(dtype) ? "neu" : "ne";
  if (op == Op::equal) return "eq";
  return op == Op::less ? "lt" : "le";
}

/// With no rounding named, ptxas may fuse a multiply and an add, as the IR allows.
std::string float_opcode(Op op, DType dtype) {
  static const std::map<Op, const char*> kOpcodes{{Op::add, "add"},
                                                  {Op::subtract, "sub"},
                                                  {Op::multiply, "mul"},
                                                  {Op::divide, "div.rn"},
                                                  {Op::min, "min"},
                                                  {Op::max, "max"},
                                                  {Op::negate, "neg"},
                                                  {Op::abs, "abs"},
                                                  {Op::fma, "fma.rn"},
                                                  {Op::sqrt, "sqrt.rn"},
                                                  {Op::fast_reciprocal, "rcp.approx.ftz"},
                                                  {Op::fast_sqrt, "sqrt.approx.ftz"},
                                                  {Op::fast_rsqrt, "rsqrt.approx.ftz"},
                                                  {Op::fast_exp2, "ex2.approx.ftz"},
                                                  {Op::fast_log2, "lg2.approx.ftz"},
                                                  {Op::fast_sin, "sin.approx.ftz"},
                                                  {Op::fast_cos, "cos.approx.ftz"},
                                                  {Op::fast_tanh, "tanh.approx"}};
  if (ir::is_small_float(dtype)) refuse(op, dtype);
  if (op == Op::floor) return fmt::format("cvt.rmi.{0}.{0}", dtype);
  if (op == Op::ceil) return fmt::format("cvt.rpi.{0}.{0}", dtype);
  if (op == Op::round) return fmt::format("cvt.rni.{0}.{0}", dtype);
  if (!kOpcodes.contains(op)) refuse(op, dtype);
  return fmt::format("{}.{}", kOpcodes.at(op), dtype);
}

class IntegerArithmetic {
 public:
  IntegerArithmetic(Assembly& out, DType dtype)
      : out_(out), dtype_(dtype), bits_(8 * size_of(dtype)), width_(width_of(dtype)) {}

  Operand compute(Op op, const Operands& in) {
    switch (op) {
      case Op::add:
        return wrap(numeric("add", in));
      case Op::subtract:
        return wrap(numeric("sub", in));
      case Op::multiply:
        return wrap(numeric("mul.lo", in));
      case Op::divide:
        return wrap(divide("div", in));
      case Op::remainder:
        return divide("rem", in);
      case Op::min:
        return numeric("min", in);
      case Op::max:
        return numeric("max", in);
      case Op::negate:
        return wrap(numeric("sub", {"0", in[0]}));
      case Op::abs:
        return is_signed_integer(dtype_) ? wrap(numeric("abs", in)) : in[0];
      case Op::bit_and:
        return bitwise("and", in);
      case Op::bit_or:
        return bitwise("or", in);
      case Op::bit_xor:
        return bitwise("xor", in);
      case Op::bit_not:
        return wrap(bitwise("not", in));
      case Op::shift_left:
        return wrap(bitwise("shl", {in[0], shift_count(in[1])}));
      case Op::shift_right:
        return numeric("shr", {in[0], shift_count(in[1])});
      case Op::multiply_high:
        if (bits_ >= 32) return numeric("mul.hi", in);
        return numeric("shr", {numeric("mul.lo", in), std::to_string(bits_)});
      case Op::count_ones:
        return count("popc", in[0]);
      case Op::leading_zeros:
        if (bits_ >= 32) return count("clz", in[0]);
        return numeric("sub", {count("clz", in[0]), std::to_string(32 - bits_)});
      case Op::reverse_bits:
        if (bits_ >= 32) return bitwise("brev", in);
        return numeric("shr", {bitwise("brev", in), std::to_string(32 - bits_)});
      default:
        refuse(op, dtype_);
    }
  }

 private:
  Operand numeric(const std::string& name, const Operands& in) {
    return out_.compute(width_, name + "." + register_type(dtype_), in);
  }
  Operand bitwise(const std::string& name, const Operands& in) {
    return out_.compute(width_, name + "." + suffix(width_), in);
  }
  Operand wrap(const Operand& value) { return extract(out_, dtype_, {value}); }

  /// PTX clamps a count, where the IR takes it modulo the width.
  Operand shift_count(const Operand& count) {
    if (!is_register(count)) return std::to_string(std::stoull(count, nullptr, 0) % bits_);
    const Operand low = bits_ == 64 ? convert(out_, dtype_, DType::u32, count) : count;
    return out_.compute(Width::b32, "and.b32", {low, std::to_string(bits_ - 1)});
  }

  Operand count(const std::string& name, const Operand& value) {
    const Operand own_bits =
        bits_ < 32 ? bitwise("and", {value, bits_ == 8 ? "255" : "65535"}) : value;
    const Operand number = out_.compute(Width::b32, name + "." + suffix(width_), {own_bits});
    return bits_ == 64 ? convert(out_, DType::u32, dtype_, number) : number;
  }

  /// A 64-bit division is a long subroutine, which operands that fit 32 bits go around.
  Operand divide(const std::string& name, const Operands& in) {
    if (bits_ < 64) return numeric(name, in);
    const Operand high = bitwise("and", {bitwise("or", in), "0xffffffff00000000"});
    const Operand wide = out_.compute(Width::predicate, "setp.ne.u64", {high, "0"});
    Operand result = out_.fresh(width_);
    const std::string slow = out_.new_label();
    const std::string end = out_.new_label();
    out_.emit("bra", {slow}, wide);
    out_.scope([&] {
      const Operands low{convert(out_, dtype_, DType::u32, in[0]),
                         convert(out_, dtype_, DType::u32, in[1])};
      out_.emit("cvt.u64.u32", {result, out_.compute(Width::b32, name + ".u32", low)});
      out_.emit("bra.uni", {end});
    });
    out_.place(slow);
    out_.scope([&] { out_.emit(name + "." + register_type(dtype_), {result, in[0], in[1]}); });
    out_.place(end);
    return result;
  }

  Assembly& out_;
  DType dtype_;
  int bits_;
  Width width_;
};

}  // namespace

Width width_of(DType dtype) {
  if (dtype == DType::boolean) return Width::predicate;
  return size_of(dtype) == 8 ? Width::b64 : Width::b32;
}

std::string memory_type(DType dtype) {
  if (dtype == DType::f32 || dtype == DType::f64) return std::string(to_string(dtype));
  return fmt::format("{}{}", is_signed_integer(dtype) ? 's' : 'u', 8 * size_of(dtype));
}

std::string register_type(DType dtype) {
  if (size_of(dtype) >= 4) return memory_type(dtype);
  return is_signed_integer(dtype) ? "s32" : "u32";
}

Operand literal(Assembly& out, DType dtype, std::uint64_t bits) {
  if (dtype == DType::boolean)
    return out.compute(Width::predicate, "setp.ne.u32", {std::to_string(bits), "0"});
  if (dtype == DType::f32) return fmt::format("0f{:08X}", bits);
  if (dtype == DType::f64) return fmt::format("0d{:016X}", bits);
  const std::int64_t value = ir::as_integer(dtype, bits);
  const bool decimal = !is_floating(dtype) && value >= INT32_MIN && value <= INT32_MAX;
  return decimal ? std::to_string(value) : fmt::format("{:#x}", bits);
}

Operand in_register(Assembly& out, Width width, const Operand& operand) {
  if (is_register(operand)) return operand;
  return out.compute(width, fmt::format("mov.{}", suffix(width)), {operand});
}

Operand extract(Assembly& out, DType dtype, const Piece& piece) {
  if (size_of(dtype) >= 4 || dtype == DType::boolean) return piece.word;
  return out.compute(
      Width::b32, "bfe." + register_type(dtype),
      {piece.word, std::to_string(8 * piece.byte), std::to_string(8 * size_of(dtype))});
}

Operand arithmetic(Assembly& out, Op op, DType dtype, const Operands& operands) {
  if (dtype == DType::boolean) return bool_arithmetic(out, op, operands);
  if (op == Op::select) {
    return out.compute(width_of(dtype), "selp." + register_type(dtype),
                       {operands[1], operands[2], operands[0]});
  }
  if (ir::info(op).signature == ir::Signature::compare) {
    if (ir::is_small_float(dtype)) refuse(op, dtype);
    return out.compute(Width::predicate,
                       fmt::format("setp.{}.{}", comparison(op, dtype), register_type(dtype)),
                       operands);
  }
  if (is_floating(dtype)) return out.compute(width_of(dtype), float_opcode(op, dtype), operands);
  return IntegerArithmetic(out, dtype).compute(op, operands);
}

/// Each is one fused multiply-add, which is all that bf16 has before sm_90. Adding -0 changes
/// nothing.
Operand packed_arithmetic(Assembly& out, Op op, DType dtype, const Operands& words) {
  const auto twice = [&](double number) {
    return fmt::format("{:#x}", ir::real_bits(dtype, number) * 0x10001);
  };
  Operands in = words;
  if (op == Op::add) in = {words[0], twice(1), words[1]};
  if (op == Op::subtract) in = {words[1], twice(-1), words[0]};
  if (op == Op::multiply) in.push_back(twice(-0.0));
  if (in.size() != 3) refuse(op, dtype);
  for (Operand& word : in) word = in_register(out, Width::b32, word);
  return out.compute(Width::b32, fmt::format("fma.rn.{}x2", dtype), in);
}

}  // namespace heddle::codegen::ptx
