// CUDA's arithmetic and conversions.
#include "base/fail.h"
#include "codegen/cuda_printer.h"
#include "ir/evaluate.h"

namespace heddle::codegen {

using ir::Node;
using ir::Op;
using ir::ValueId;

namespace {

std::string to_bits(DType dtype, const std::string& value) {
  if (dtype == DType::f32) return "__float_as_uint(" + value + ")";
  if (dtype == DType::f64) return "(u64)__double_as_longlong(" + value + ")";
  return fmt::format("(u{}){}", 8 * size_of(dtype), value);
}

std::string from_bits(DType dtype, const std::string& scalar_type, const std::string& bits) {
  if (dtype == DType::f32) return "__uint_as_float((u32)(" + bits + "))";
  if (dtype == DType::f64) return "__longlong_as_double(" + bits + ")";
  return fmt::format("({})({})", scalar_type, bits);
}

}  // namespace

std::string CudaPrinter::float_from_bits(DType dtype, std::uint64_t bits) {
  return from_bits(dtype, "", fmt::format("{:#x}ULL", bits));
}

std::string CudaPrinter::bit_function(Op op, DType dtype, const std::string& a,
                                      const std::string& b) {
  const bool wide = size_of(dtype) == 8;
  if (op == Op::multiply_high) {
    return fmt::format("__{}mul{}hi({}, {})", is_signed_integer(dtype) ? "" : "u", wide ? "64" : "",
                       a, b);
  }
  const char* function = op == Op::count_ones ? "popc" : op == Op::leading_zeros ? "clz" : "brev";
  return fmt::format("__{}{}({})", function, wide ? "ll" : "", a);
}

void CudaPrinter::print_approximation(const Node& node) {
  const std::string_view function = ir::info(node.op).name;
  const std::string_view instruction = node.op == Op::fast_reciprocal ? "rcp"
                                       : node.op == Op::fast_exp2     ? "ex2"
                                       : node.op == Op::fast_log2     ? "lg2"
                                                                      : function.substr(5);
  declarations_.insert(fmt::format(
      R"(HEDDLE_INLINE f32 {}(f32 x) {{ asm("{}.approx{}.f32 %0, %0;" : "+f"(x)); return x; }}{})",
      function, instruction, node.op == Op::fast_tanh ? "" : ".ftz", '\n'));
  define_lanes(node.result(),
               [&](int i) { return fmt::format("{}({})", function, lane(node.operands[0], i)); });
}

/// Each is one fused multiply-add, which is all that bf16 has before sm_90. Adding -0 changes
/// nothing.
void CudaPrinter::print_packed_arithmetic(const Node& node) {
  const DType dtype = type(node.result()).dtype;
  declarations_.insert(fmt::format(
      R"(HEDDLE_INLINE u32 fma_{0}x2(u32 a, u32 b, u32 c) {{ asm("fma.rn.{0}x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c)); return a; }}{1})",
      dtype, '\n'));
  const auto twice = [&](double number) {
    return fmt::format("{:#x}u", ir::real_bits(dtype, number) * 0x10001);
  };
  std::vector<std::string> words;
  for (int i = 0; i < type(node.result()).lanes / 2; ++i) {
    std::array in{word(node.operands[0], i), word(node.operands[1], i),
                  word(node.operands.back(), i)};
    if (node.op == Op::add) in[1] = twice(1);
    if (node.op == Op::subtract) in = {in[1], twice(-1), in[0]};
    if (node.op == Op::multiply) in[2] = twice(-0.0);
    words.push_back(fmt::format("fma_{}x2({})", dtype, fmt::join(in, ", ")));
  }
  define_words(node.result(), words);
}

void CudaPrinter::print_lanewise(const Node& node) {
  if (ir::info(node.op).signature == ir::Signature::fast) return print_approximation(node);
  if (ir::is_small_float(type(node.result()).dtype) && node.op != Op::select && node.op != Op::cast)
    return print_packed_arithmetic(node);
  define_lanes(node.result(), [&](int i) {
    std::vector<std::string> operands;
    operands.reserve(node.operands.size());
    for (const ValueId value : node.operands) operands.push_back(lane(value, i));
    const DType input = type(node.operands.back()).dtype;
    const DType result = type(node.result()).dtype;
    // ptxas 13.0 does not wrap a 16-bit negation that is then widened: -(-32768) comes out as
    // 32768. So whatever could become one is computed in 32 bits, and narrowed where it cannot be
    // undone.
    const bool may_negate = node.op == Op::negate || node.op == Op::subtract ||
                            node.op == Op::multiply || node.op == Op::divide;
    if (may_negate && size_of(result) == 2) {
      return fmt::format("({})low_half({})", scalar_type(result),
                         scalar_expression(node.op, input, DType::i32, operands));
    }
    return scalar_expression(node.op, input, result, operands);
  });
}

void CudaPrinter::print_cast(const Node& node) {
  const ValueId source = node.operands[0];
  const Type from = type(source);
  const DType to = type(node.result()).dtype;
  if (ir::is_small_float(to) && size_of(to) == 2 && from.is_vector()) {
    std::vector<std::string> words;
    for (int i = 0; i < from.lanes; i += 2) {
      words.push_back(fmt::format("to_{}x2({}, {})", to, lane(source, i), lane(source, i + 1)));
    }
    define_words(node.result(), words);
  } else if (ir::is_small_float(to)) {
    define_lanes(node.result(),
                 [&](int i) { return fmt::format("to_{}({})", to, lane(source, i)); });
  } else if (from.dtype == DType::bf16 && from.is_vector()) {
    define_lanes(node.result(), [&](int i) {
      return fmt::format("__uint_as_float({} {})", word(source, i / 2),
                         i % 2 == 0 ? "<< 16" : "& 0xffff0000u");
    });
  } else if (ir::is_small_float(from.dtype)) {
    define_lanes(node.result(),
                 [&](int i) { return fmt::format("from_{}({})", from.dtype, lane(source, i)); });
  } else {
    print_lanewise(node);
  }
}

/// Works on words, so that it is free wherever both sides have words of one size.
void CudaPrinter::print_bitcast(const Node& node) {
  const ValueId source = node.operands[0];
  const Words from = words_of(type(source));
  const Words to = words_of(type(node.result()));
  const int from_bits_each = 8 * size_of(from.dtype);
  const int to_bits_each = 8 * size_of(to.dtype);
  std::vector<std::string> words;
  for (int i = 0; i < to.count; ++i) {
    const int first_bit = i * to_bits_each;
    const int first_word = first_bit / from_bits_each;
    std::string bits = to_bits(from.dtype, word(source, first_word));
    if (to_bits_each > from_bits_each) {
      bits += fmt::format(" | (u64){} << 32", to_bits(from.dtype, word(source, first_word + 1)));
    } else if (first_bit % from_bits_each != 0) {
      bits += " >> 32";
    }
    words.push_back(from_bits(to.dtype, scalar_type(to.dtype), bits));
  }
  define_words(node.result(), words);
}

}  // namespace heddle::codegen
