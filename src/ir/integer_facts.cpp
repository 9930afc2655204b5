#include "ir/integer_facts.h"

#include <algorithm>
#include <bit>

namespace heddle::ir {
namespace {

using Limit = std::optional<std::uint64_t>;

Limit sum(Limit a, Limit b) {
  std::uint64_t result = 0;
  return a && b && !__builtin_add_overflow(*a, *b, &result) ? Limit(result) : std::nullopt;
}

Limit product(Limit a, Limit b) {
  std::uint64_t result = 0;
  return a && b && !__builtin_mul_overflow(*a, *b, &result) ? Limit(result) : std::nullopt;
}

/// For a value that is one of the two.
IntegerFacts either(const IntegerFacts& a, const IntegerFacts& b) {
  return {std::min(a.zero_bits, b.zero_bits),
          a.limit && b.limit ? std::max(a.limit, b.limit) : std::nullopt};
}

IntegerFacts of_binary(Op op, DType dtype, const IntegerFacts& a, const IntegerFacts& b) {
  const int common_zeros = std::min(a.zero_bits, b.zero_bits);
  const bool limited = a.limit && b.limit;
  const Limit smaller = limited ? std::min(a.limit, b.limit) : std::max(a.limit, b.limit);
  const int count = static_cast<int>(b.constant.value_or(0)) & (8 * size_of(dtype) - 1);
  const std::uint64_t divisor = b.limit ? b.constant.value_or(0) : 0;
  switch (op) {
    case Op::add:
    case Op::bit_or:
    case Op::bit_xor:
      return {common_zeros, sum(a.limit, b.limit)};
    case Op::subtract:
      return {common_zeros};
    case Op::multiply:
      return {a.zero_bits + b.zero_bits, product(a.limit, b.limit)};
    case Op::bit_and:
      return {std::max(a.zero_bits, b.zero_bits), smaller};
    case Op::shift_left:
      return {a.zero_bits + count, b.constant ? product(a.limit, 1ULL << count) : std::nullopt};
    case Op::shift_right:
      return {b.constant ? std::max(a.zero_bits - count, 0) : 0,
              a.limit ? Limit(*a.limit >> count) : std::nullopt};
    case Op::divide:
      return {0, a.limit && divisor > 0 ? Limit(*a.limit / divisor) : std::nullopt};
    case Op::remainder:
      if (divisor == 0) return {};
      return {common_zeros, a.limit ? Limit(divisor - 1) : std::nullopt};
    case Op::min:
      return {common_zeros, limited ? smaller : std::nullopt};
    case Op::max:
      if (limited || !smaller) return either(a, b);
      return {common_zeros, largest(dtype)};
    default:
      return {};
  }
}

IntegerFacts of_node(const Kernel& kernel, const Node& node, const std::vector<IntegerFacts>& all) {
  const auto operand = [&](int i) {
    IntegerFacts facts = all[node.operands[i]];
    const DType dtype = kernel.type(node.operands[i]).dtype;
    if (!facts.limit && is_unsigned_integer(dtype)) facts.limit = largest(dtype);
    return facts;
  };
  switch (node.op) {
    case Op::constant: {
      const auto bits = static_cast<std::uint64_t>(node.attributes[0]);
      return {std::countr_zero(bits), bits, bits};
    }
    case Op::thread_index:
      return {0, kernel.block.at(node.attributes[0]) - 1};
    case Op::subgroup_index:
    case Op::lane_index:
      return {0, kernel.block_threads() - 1};
    case Op::block_index:
    case Op::block_count:
    case Op::size:
      return {0, largest(kernel.type(node.result()).dtype)};
    case Op::cast:
    case Op::splat:
    case Op::pick_lanes:
      if (!is_integer(kernel.type(node.operands[0]).dtype)) return {};
      return {operand(0).zero_bits, operand(0).limit};
    case Op::select:
      return either(operand(1), operand(2));
    default:
      if (!is_lanewise(node.op) || node.operands.size() != 2) return {};
      return of_binary(node.op, kernel.type(node.result()).dtype, operand(0), operand(1));
  }
}

}  // namespace

std::vector<IntegerFacts> find_integer_facts(const Kernel& kernel) {
  std::vector<IntegerFacts> all(kernel.values.size());
  walk(kernel.body, [&](const Node& node) {
    if (node.op == Op::for_) {
      const ValueId counter = node.regions[0].arguments[0];
      const IntegerFacts& begin = all[node.operands[0]];
      all[counter].zero_bits = std::min(begin.zero_bits, all[node.operands[2]].zero_bits);
      if (!begin.limit) return;
      all[counter].limit =
          all[node.operands[1]].limit.value_or(largest(kernel.type(counter).dtype));
    } else if (node.results.size() == 1) {
      const DType dtype = kernel.type(node.result()).dtype;
      if (!is_integer(dtype) && node.op != Op::constant) return;
      IntegerFacts& facts = all[node.result()] = of_node(kernel, node, all);
      facts.zero_bits = std::min(facts.zero_bits, 8 * size_of(dtype));
      if (facts.limit > largest(dtype)) facts.limit.reset();
    }
  });
  return all;
}

}  // namespace heddle::ir
