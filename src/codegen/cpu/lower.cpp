// What a CPU has no instruction or address space for, in terms of what it has.
#include <utility>

#include "codegen/cpu/emitter.h"
#include "codegen/cpu/passes.h"
#include "ir/evaluate.h"

namespace heddle::codegen::cpu {
namespace {

std::optional<Op> exact_function(Op op) {
  constexpr std::pair<Op, Op> kExact[] = {{Op::fast_sqrt, Op::sqrt}, {Op::fast_rsqrt, Op::rsqrt},
                                          {Op::fast_exp2, Op::exp2}, {Op::fast_log2, Op::log2},
                                          {Op::fast_sin, Op::sin},   {Op::fast_cos, Op::cos},
                                          {Op::fast_tanh, Op::tanh}};
  for (const auto& [fast, exact] : kExact) {
    if (fast == op) return exact;
  }
  return std::nullopt;
}

ValueId multiply_high(ir::Emitter& out, ValueId a, ValueId b) {
  const Type type = out.type(a);
  // Each integer dtype is followed by the one of twice its width.
  const Type wide{static_cast<DType>(static_cast<int>(type.dtype) + 1), type.lanes};
  const ValueId left = out.cast(a, wide.dtype);
  const ValueId product = out.binary(Op::multiply, left, out.cast(b, wide.dtype));
  const ValueId width = out.constant(wide, std::int64_t{8} * size_of(type.dtype));
  return out.cast(out.binary(Op::shift_right, product, width), type.dtype);
}

/// The threads' arrays are interleaved, so that a subgroup's access to one index is contiguous.
ValueId interleaved_index(const ir::Kernel& kernel, ir::Emitter& out, ValueId index, int lanes) {
  ValueId thread = out.i32(0);
  for (int axis = 2; axis >= 0; --axis) {
    const ValueId before = out.binary(Op::multiply, thread, out.i32(kernel.block.at(axis)));
    thread = out.binary(Op::add, before, out.emit(Op::thread_index, DType::i32, {}, {axis}));
  }
  const Type type{DType::i32, lanes};
  index = out.cast(index, DType::i32);
  if (out.type(index).lanes != lanes) {
    index = out.splat(index, lanes);
    index = out.binary(Op::add, index, out.iota(type));
  }
  index = out.binary(Op::multiply, index, out.constant(type, kernel.block_threads()));
  return out.binary(Op::add, index, out.splat(thread, lanes));
}

}  // namespace

void lower_operations(ir::Kernel& kernel) {
  ir::replace_nodes(kernel, [&](ir::Node& node, ir::Emitter& out) -> std::optional<Values> {
    const Values& in = node.operands;
    if (const auto exact = exact_function(node.op)) node.op = *exact;
    if (node.op == Op::fast_reciprocal) {
      const auto one = static_cast<std::int64_t>(ir::real_bits(DType::f32, 1));
      return Values{out.binary(Op::divide, out.constant(out.type(in[0]), one), in[0])};
    }
    if (node.op == Op::multiply_high && size_of(out.type(in[0]).dtype) < 8)
      return Values{multiply_high(out, in[0], in[1])};
    const bool access = node.op == Op::load || node.op == Op::store;
    if (access && kernel.kind(in[0]) == ir::Kind::local && kernel.block_threads() > 1) {
      const int lanes = out.type(node.op == Op::load ? node.result() : in[2]).lanes;
      node.operands[1] = interleaved_index(kernel, out, in[1], lanes);
      node.attributes[0] = 0;
    }
    return std::nullopt;
  });
  for (const ir::LocalArray& array : std::exchange(kernel.local, {})) {
    kernel.values[array.value].kind = ir::Kind::shared;
    kernel.shared.push_back({array.value, array.count * kernel.block_threads(), 64});
  }
}

}  // namespace heddle::codegen::cpu
