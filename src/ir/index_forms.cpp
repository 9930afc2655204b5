#include "ir/index_forms.h"

#include <algorithm>
#include <bit>

#include "ir/evaluate.h"

namespace heddle::ir {

IndexForms::IndexForms(const Kernel& kernel, const std::vector<IntegerFacts>& facts)
    : kernel_(kernel), facts_(facts), arithmetic_(facts.size()) {
  walk(kernel.body, [&](const Node& node) {
    if (is_lanewise(node.op)) arithmetic_[node.result()] = {node.op, node.operands};
  });
}

IndexForm IndexForms::find(ValueId index) {
  const Type type = kernel_.type(index);
  if (type.is_vector()) return {};
  Sum sum{type.dtype};
  add_to(sum, index, 1, 0);
  // Far from overflow, distinct offsets are distinct elements.
  constexpr int kOffsetBits = 30;
  IndexForm form{.zero_bits = kOffsetBits, .offset = as_integer(type.dtype, sum.constant)};
  if (form.offset < -(1 << kOffsetBits) || form.offset > 1 << kOffsetBits) return {};
  for (const auto& [value, factor] : sum.multiples) {
    form.zero_bits = std::min(form.zero_bits, std::countr_zero(factor) + facts_[value].zero_bits);
  }
  const int fresh = static_cast<int>(bases_.size());
  form.base = bases_.try_emplace({type.dtype, std::move(sum.multiples)}, fresh).first->second;
  return form;
}

void IndexForms::add_to(Sum& sum, ValueId value, std::uint64_t factor, int depth) const {
  constexpr int kDeepest = 8;
  const DType dtype = kernel_.type(value).dtype;
  const auto& [op, in] = arithmetic_[value];
  const auto add_operand = [&](ValueId operand, std::uint64_t times) {
    add_to(sum, operand, factor * times, depth + 1);
  };
  // Within another type, only what is known not to wrap can be taken apart.
  const bool opens = depth < kDeepest && (facts_[value].limit || dtype == sum.dtype);
  if (const auto bits = facts_[value].constant) {
    sum.constant += factor * as_integer(dtype, *bits);
    return;
  }
  if (opens && (op == Op::add || op == Op::subtract)) {
    add_operand(in[0], 1);
    return add_operand(in[1], op == Op::add ? 1 : -1);
  }
  for (int side = 0; opens && op == Op::multiply && side < 2; ++side) {
    if (const auto bits = facts_[in[side]].constant) {
      return add_operand(in[1 - side], as_integer(dtype, *bits));
    }
  }
  if (opens && op == Op::cast && facts_[value].limit && facts_[in[0]].limit)
    return add_operand(in[0], 1);
  sum.multiples[value] += factor;
}

}  // namespace heddle::ir
