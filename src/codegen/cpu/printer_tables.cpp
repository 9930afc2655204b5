// A tree of selects that picks a constant by an index's low bits is one permutation.
#include "codegen/cpu/printer.h"

namespace heddle::codegen::cpu {

std::optional<std::int64_t> Printer::constant_bits(ir::ValueId value) const {
  const ir::Node* node = definition(value);
  if (node != nullptr && node->op == ir::Op::splat) node = definition(node->operands[0]);
  if (node == nullptr || node->op != ir::Op::constant) return std::nullopt;
  return node->attributes[0];
}

std::optional<ir::ValueId> Printer::tested_for(ir::ValueId condition, int bit) const {
  const auto first_operand = [&](ir::ValueId value, ir::Op op, std::int64_t second) {
    const ir::Node* node = definition(value);
    const bool fits =
        node != nullptr && node->op == op && constant_bits(node->operands[1]) == second;
    return fits ? std::optional(node->operands[0]) : std::nullopt;
  };
  const std::optional<ir::ValueId> masked = first_operand(condition, ir::Op::not_equal, 0);
  return masked ? first_operand(*masked, ir::Op::bit_and, bit) : std::nullopt;
}

bool Printer::list_entries(ir::ValueId value, ir::ValueId index, int count,
                           std::vector<std::string>& entries) {
  if (const std::optional<std::int64_t> bits = constant_bits(value)) {
    entries.insert(entries.end(), count, literal(DType::f32, *bits));
    return true;
  }
  const ir::Node* node = definition(value);
  return count > 1 && node != nullptr && node->op == ir::Op::select &&
         tested_for(node->operands[0], count / 2) == index &&
         list_entries(node->operands[2], index, count / 2, entries) &&
         list_entries(node->operands[1], index, count / 2, entries);
}

std::optional<std::string> Printer::look_up(const ir::Node& select) {
  const Type result = type(select.result());
  if (result.dtype != DType::f32 || result.lanes < 8) return std::nullopt;
  const std::optional<ir::ValueId> index = tested_for(select.operands[0], result.lanes / 2);
  std::vector<std::string> entries;
  if (!index || type(*index).dtype != DType::i32 ||
      !list_entries(select.result(), *index, result.lanes, entries))
    return std::nullopt;
  return fmt::format("{}(({}){{{}}}, {})", prelude_.helper("permute", result), type_name(result),
                     fmt::join(entries, ", "), name(*index));
}

}  // namespace heddle::codegen::cpu
