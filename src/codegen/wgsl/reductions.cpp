#include "codegen/wgsl/passes.h"

namespace heddle::codegen::wgsl {
namespace {

ValueId reduce_vector(Op how, ValueId vector, Emitter& out) {
  for (int half = out.type(vector).lanes / 2; half > 0; half /= 2) {
    const ValueId low = out.slice(vector, 0, half);
    vector = out.binary(how, low, out.slice(vector, half, half));
  }
  return vector;
}

/// By shuffles, as the adapter's own subgroups may be wider than ours.
ValueId reduce_subgroup(Op how, Term total, int size, int block_threads) {
  Emitter& out = total.out();
  const auto position = [&](Op op) { return Term(out, out.emit(op, DType::i32, {})); };
  const bool last_is_short = block_threads % size != 0;
  const Term thread = position(Op::subgroup_index) * size + position(Op::lane_index);
  for (int step = 1; step < size; step *= 2) {
    const Term other(out, out.emit(Op::shuffle_xor, total.type(), {total.id(), out.i32(step)}));
    const Term both = apply(how, {total, other});
    total = last_is_short ? select((thread ^ step) < block_threads, both, total) : both;
  }
  // Lane 0 has met every thread; and between 0 and -0, `min` and `max` go by the order.
  const bool agreed = !last_is_short && (how == Op::add || !is_floating(total.dtype()));
  if (agreed || size == 1) return total.id();
  return out.emit(Op::shuffle, total.type(), {total.id(), out.i32(0)});
}

}  // namespace

void lower_reductions(ir::Kernel& kernel, int subgroup_size) {
  ir::replace_nodes(kernel, [&](const Node& node, Emitter& out) -> std::optional<Values> {
    if (node.op == Op::reduce_lanes)
      return Values{reduce_vector(static_cast<Op>(node.attributes[0]), node.operands[0], out)};
    if (node.op == Op::subgroup_reduce) {
      return Values{reduce_subgroup(static_cast<Op>(node.attributes[0]), {out, node.operands[0]},
                                    subgroup_size, kernel.block_threads())};
    }
    if (subgroup_size > 1) return std::nullopt;
    if (node.op == Op::shuffle || node.op == Op::shuffle_xor) return Values{node.operands[0]};
    if (node.op == Op::ballot) return Values{out.cast(node.operands[0], DType::u64)};
    if (node.op == Op::lane_index) return Values{out.i32(0)};
    if (node.op == Op::subgroup_barrier) return Values{};
    return std::nullopt;
  });
}

}  // namespace heddle::codegen::wgsl
