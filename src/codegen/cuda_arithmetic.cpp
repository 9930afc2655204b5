// CUDA's own arithmetic.
#include "base/fail.h"
#include "codegen/cuda_printer.h"
#include "ir/evaluate.h"

namespace heddle::codegen {

using ir::Node;
using ir::Op;

void CudaPrinter::print_approximation(const Node& node) {
  const std::string_view function = ir::info(node.op).name;
  const std::string_view instruction = node.op == Op::fast_reciprocal ? "rcp"
                                       : node.op == Op::fast_exp2     ? "ex2"
                                       : node.op == Op::fast_log2     ? "lg2"
                                                                      : function.substr(5);
  declare(fmt::format(
      R"(HEDDLE_INLINE f32 {}(f32 x) {{ asm("{}.approx{}.f32 %0, %0;" : "+f"(x)); return x; }}{})",
      function, instruction, node.op == Op::fast_tanh ? "" : ".ftz", '\n'));
  define_lanes(node.result(),
               [&](int i) { return fmt::format("{}({})", function, lane(node.operands[0], i)); });
}

/// Each is one fused multiply-add, which is all that bf16 has before sm_90. Adding -0 changes
/// nothing.
void CudaPrinter::print_packed_arithmetic(const Node& node) {
  const DType dtype = type(node.result()).dtype;
  declare(fmt::format(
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
  GpuPrinter::print_lanewise(node);
}

std::string CudaPrinter::lane_expression(Op op, DType input, DType result,
                                         std::span<const std::string> operands) {
  // ptxas 13.0 does not wrap a 16-bit negation that is then widened: -(-32768) comes out as 32768.
  // So whatever could become one is computed in 32 bits, and narrowed where it cannot be undone.
  const bool may_negate =
      op == Op::negate || op == Op::subtract || op == Op::multiply || op == Op::divide;
  if (may_negate && size_of(result) == 2) {
    return fmt::format("({})low_half({})", scalar_type(result),
                       scalar_expression(op, input, DType::i32, operands));
  }
  return scalar_expression(op, input, result, operands);
}

}  // namespace heddle::codegen
