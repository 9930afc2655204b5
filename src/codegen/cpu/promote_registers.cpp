#include <unordered_map>

#include "codegen/cpu/passes.h"
#include "ir/passes.h"

namespace heddle::codegen::cpu {
namespace {

/// For each array, the variable of its first register. The others have the ids that follow.
using Variables = std::unordered_map<ir::ValueId, ir::ValueId>;

void make_variables(ir::Kernel& kernel, ir::Region& region, Variables& variables) {
  std::vector<ir::Node> nodes;
  for (ir::Node& node : region.nodes) {
    if (node.op == ir::Op::registers) {
      for (std::int64_t i = 0; i < node.attributes[0]; ++i) {
        const ir::ValueId id = kernel.add_value(kernel.type(node.result()), ir::Kind::registers);
        variables.emplace(node.result(), id);
        nodes.push_back({ir::Op::registers, {}, {1}, {id}, {}, node.location});
      }
      continue;
    }
    if (node.op == ir::Op::read_register || node.op == ir::Op::write_register) {
      node.operands[0] =
          variables.at(node.operands[0]) + static_cast<ir::ValueId>(node.attributes[0]);
      node.attributes[0] = 0;
    }
    for (ir::Region& inner : node.regions) make_variables(kernel, inner, variables);
    nodes.push_back(std::move(node));
  }
  region.nodes = std::move(nodes);
}

}  // namespace

void promote_registers(ir::Kernel& kernel) {
  if (!ir::contains(kernel.body, ir::Op::registers)) return;
  Variables variables;
  make_variables(kernel, kernel.body, variables);
  ir::promote_variables(kernel);
  ir::remove_dead_code(kernel);
}

}  // namespace heddle::codegen::cpu
