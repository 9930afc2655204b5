#include "ir/passes.h"

namespace heddle::ir {
namespace {

bool is_packed_arithmetic(const Kernel& kernel, const Node& node) {
  const bool known = node.op == Op::add || node.op == Op::subtract || node.op == Op::multiply ||
                     node.op == Op::fma;
  return known && kernel.type(node.result()).is_vector() &&
         size_of(kernel.type(node.result()).dtype) == 2;
}

bool needs_widening(const Kernel& kernel, const Node& node) {
  const bool computes =
      is_lanewise(node.op) || node.op == Op::reduce_lanes || node.op == Op::subgroup_reduce;
  if (!computes || node.op == Op::select) return false;
  const DType from = kernel.type(node.operands[0]).dtype;
  const DType to = kernel.type(node.result()).dtype;
  if (from == DType::f32 || to == DType::f32 || (node.op == Op::cast && from == to)) return false;
  return is_small_float(from) || is_small_float(to);
}

void widen(Kernel& kernel, Region& region, bool packed) {
  std::vector<Node> nodes;
  const auto wide_value = [&](ValueId like) {
    return kernel.add_value({DType::f32, kernel.type(like).lanes});
  };
  for (Node& node : region.nodes) {
    for (Region& inner : node.regions) widen(kernel, inner, packed);
    if (!needs_widening(kernel, node) || (packed && is_packed_arithmetic(kernel, node))) {
      nodes.push_back(std::move(node));
      continue;
    }
    for (ValueId& operand : node.operands) {
      const ValueId wide = wide_value(operand);
      nodes.push_back({Op::cast, {operand}, {}, {wide}, {}, node.location});
      operand = wide;
    }
    const ValueId result = node.result();
    const bool rounds = node.op != Op::cast && is_small_float(kernel.type(result).dtype);
    if (rounds) node.results[0] = wide_value(result);
    nodes.push_back(node);
    if (rounds) nodes.push_back({Op::cast, {node.result()}, {}, {result}, {}, node.location});
  }
  region.nodes = std::move(nodes);
}

}  // namespace

void widen_small_floats(Kernel& kernel, const Target& target) {
  widen(kernel, kernel.body, target.has(Feature::packed_halves));
}

}  // namespace heddle::ir
