#include <algorithm>

#include "codegen/ptx/passes.h"
#include "ir/emitter.h"
#include "ir/integer_facts.h"

namespace heddle::codegen::ptx {

using ir::IntegerFacts;
using ir::Node;
using ir::Op;
using ir::ValueId;

namespace {

/// A remainder is left as a product, so that it shares the division with a quotient.
ValueId divide(const Node& node, const IntegerFacts& a, const IntegerFacts& b, ir::Emitter& out) {
  const ValueId dividend = node.operands[0];
  const ValueId divisor = node.operands[1];
  const DType own = out.type(dividend).dtype;
  DType dtype = own;
  if (a.limit && b.limit)
    dtype = std::max(a.limit, b.limit) <= UINT32_MAX ? DType::u32 : DType::u64;
  const ValueId narrow = out.cast(dividend, dtype);
  const ValueId quotient = out.cast(out.binary(Op::divide, narrow, out.cast(divisor, dtype)), own);
  if (node.op == Op::divide) return quotient;
  return out.binary(Op::subtract, dividend, out.binary(Op::multiply, quotient, divisor));
}

std::optional<ValueId> compare(const Node& node, const IntegerFacts& a, const IntegerFacts& b,
                               ir::Emitter& out) {
  if (!a.limit || !b.limit) return std::nullopt;
  const Type result = out.type(node.result());
  if (b.constant && a.limit < b.constant) return out.constant(result, node.op != Op::equal);
  if (a.constant && b.limit < a.constant) return out.constant(result, node.op == Op::not_equal);
  if (a.constant == 0U && node.op == Op::less_equal) return out.constant(result, 1);
  if (size_of(out.type(node.operands[0]).dtype) < 8 || std::max(a.limit, b.limit) > UINT32_MAX)
    return std::nullopt;
  const ValueId left = out.cast(node.operands[0], DType::u32);
  return out.compare(node.op, left, out.cast(node.operands[1], DType::u32));
}

}  // namespace

void use_ranges(ir::Kernel& kernel) {
  std::vector<IntegerFacts> facts = ir::find_integer_facts(kernel);
  ir::replace_nodes(kernel, [&](Node& node, ir::Emitter& out) -> std::optional<ir::Values> {
    const auto& in = node.operands;
    const bool divides = node.op == Op::divide || node.op == Op::remainder;
    const bool compares = ir::info(node.op).signature == ir::Signature::compare;
    if ((!divides && !compares) || !is_integer(out.type(in[0]).dtype)) return std::nullopt;
    const auto value = divides ? divide(node, facts[in[0]], facts[in[1]], out)
                               : compare(node, facts[in[0]], facts[in[1]], out);
    if (!value) return std::nullopt;
    facts.resize(kernel.values.size());
    facts[*value] = facts[node.result()];
    return ir::Values{*value};
  });
}

}  // namespace heddle::codegen::ptx
