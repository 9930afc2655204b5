#include <algorithm>
#include <map>
#include <numeric>

#include "ir/evaluate.h"
#include "ir/passes.h"

namespace heddle::ir {
namespace {

class Simplifier {
 public:
  explicit Simplifier(Kernel& kernel)
      : kernel_(kernel), replacement_(kernel.values.size()), definition_(kernel.values.size()) {
    std::iota(replacement_.begin(), replacement_.end(), 0);
  }

  void rewrite(Region& region) {
    const std::size_t outer_count = in_scope_.size();
    std::vector<Node> kept;
    rewrite_into(region, kept);
    region.nodes = std::move(kept);
    for (; in_scope_.size() > outer_count; in_scope_.pop_back()) available_.erase(in_scope_.back());
  }

 private:
  /// A pure operation's name, type, operands and attributes.
  using Expression = std::vector<std::int64_t>;

  void rewrite_into(Region& region, std::vector<Node>& kept) {
    for (Node& node : region.nodes) {
      for (ValueId& operand : node.operands) operand = replacement_[operand];
      if (node.op == Op::if_ && constant(node.operands[0])) {
        Region& taken = node.regions[*constant(node.operands[0]) != 0 ? 0 : 1];
        rewrite_into(taken, kept);
        for (std::size_t i = 0; i < node.results.size(); ++i) {
          replacement_[node.results[i]] = taken.yields[i];
        }
        continue;
      }
      if (node.op == Op::assert_ && is_integer_constant(node.operands[0], 1)) continue;
      for (Region& inner : node.regions) rewrite(inner);
      drop_true_mask(node);
      if (info(node.op).effect == Effect::pure && node.regions.empty()) {
        if (const auto same = find_equal(node)) {
          replacement_[node.result()] = *same;
          continue;
        }
        definition_[node.result()] = node;
      }
      kept.push_back(std::move(node));
    }
    for (ValueId& yield : region.yields) yield = replacement_[yield];
  }

  /// An earlier value that equals the node's result. May make the node itself simpler.
  std::optional<ValueId> find_equal(Node& node) {
    if (const auto bits = fold(node)) {
      node = {Op::constant, {}, {static_cast<std::int64_t>(*bits)},
              node.results, {}, node.location};
    } else if (const auto same = node.op == Op::pick_lanes ? picked_value(node) : identity(node)) {
      return same;
    }
    const Type type = kernel_.type(node.result());
    Expression expression{static_cast<int>(node.op), static_cast<int>(type.dtype), type.lanes};
    expression.insert(expression.end(), node.operands.begin(), node.operands.end());
    expression.insert(expression.end(), node.attributes.begin(), node.attributes.end());
    const auto [entry, added] = available_.try_emplace(std::move(expression), node.result());
    if (!added) return entry->second;
    in_scope_.push_back(entry);
    return std::nullopt;
  }

  std::optional<std::uint64_t> constant(ValueId value) const {
    const auto& node = definition_[value];
    if (node && node->op == Op::constant) return node->attributes[0];
    return std::nullopt;
  }

  bool is_integer_constant(ValueId value, std::int64_t number) const {
    const DType dtype = kernel_.type(value).dtype;
    return !is_floating(dtype) && constant(value) == integer_bits(dtype, number);
  }

  std::optional<std::uint64_t> fold(const Node& node) const {
    if (node.op == Op::thread_index && kernel_.block.at(node.attributes[0]) == 1) return 0;
    if (node.op == Op::splat || node.op == Op::pick_lanes) return constant(node.operands[0]);
    if (node.op == Op::size) {
      const auto array = std::ranges::find(kernel_.shared, node.operands[0], &SharedArray::value);
      if (array != kernel_.shared.end() && array->count != SharedArray::kDynamic)
        return array->count;
      const auto own = std::ranges::find(kernel_.local, node.operands[0], &LocalArray::value);
      if (own != kernel_.local.end()) return own->count;
    }
    if (!is_lanewise(node.op)) return std::nullopt;
    std::vector<std::uint64_t> operands;
    for (const ValueId operand : node.operands) {
      const bool absorbing = node.op == Op::multiply || node.op == Op::bit_and;
      if (absorbing && is_integer_constant(operand, 0)) return 0;
      if (const auto bits = constant(operand)) operands.push_back(*bits);
    }
    if (node.op == Op::remainder && is_integer_constant(node.operands[1], 1)) return 0;
    if (operands.size() != node.operands.size()) return std::nullopt;
    return evaluate(node.op, kernel_.type(node.operands.back()).dtype,
                    kernel_.type(node.result()).dtype, operands);
  }

  /// Float arithmetic is left alone: x + 0 is not x when x is -0.
  std::optional<ValueId> identity(const Node& node) const {
    const auto& in = node.operands;
    const auto without = [&](std::int64_t neutral, bool commutes) -> std::optional<ValueId> {
      if (is_integer_constant(in[1], neutral)) return in[0];
      if (commutes && is_integer_constant(in[0], neutral)) return in[1];
      return std::nullopt;
    };
    switch (node.op) {
      case Op::add:
      case Op::bit_or:
      case Op::bit_xor:
        return without(0, true);
      case Op::subtract:
      case Op::shift_left:
      case Op::shift_right:
        return without(0, false);
      case Op::multiply:
        return without(1, true);
      case Op::divide:
        return without(1, false);
      case Op::bit_and:
        return without(-1, true);
      case Op::select:
        if (const auto condition = constant(in[0])) return in[*condition != 0 ? 1 : 2];
        return in[1] == in[2] ? std::optional(in[1]) : std::nullopt;
      case Op::cast:
      case Op::bitcast:
      case Op::splat:
      case Op::concatenate:
      case Op::reduce_lanes:
        return kernel_.type(in[0]) == kernel_.type(node.result()) ? std::optional(in[0])
                                                                  : std::nullopt;
      default:
        return std::nullopt;
    }
  }

  /// Finds the lanes where they were before a splat or a concatenation.
  std::optional<ValueId> picked_value(const Node& node) const {
    const auto& lanes = node.attributes;
    for (std::size_t i = 1; i < lanes.size(); ++i) {
      if (lanes[i] != lanes[i - 1] + 1) return std::nullopt;
    }
    const auto& source = definition_[node.operands[0]];
    const bool splat = source && source->op == Op::splat && lanes.size() == 1;
    if (splat) return source->operands[0];
    std::int64_t first = 0;
    const bool joined = source && source->op == Op::concatenate;
    for (const ValueId part : joined ? source->operands : node.operands) {
      if (first == lanes[0] && kernel_.type(part) == kernel_.type(node.result())) return part;
      first += kernel_.type(part).lanes;
    }
    return std::nullopt;
  }

  void drop_true_mask(Node& node) const {
    const bool masked = (node.op == Op::load && node.operands.size() == 3) ||
                        (node.op == Op::store && node.operands.size() == 4);
    if (masked && is_integer_constant(node.operands.back(), 1)) node.operands.pop_back();
  }

  Kernel& kernel_;
  std::vector<ValueId> replacement_;
  std::vector<std::optional<Node>> definition_;  // For pure operations.
  std::map<Expression, ValueId> available_;
  std::vector<std::map<Expression, ValueId>::iterator> in_scope_;
};

}  // namespace

void simplify(Kernel& kernel) { Simplifier(kernel).rewrite(kernel.body); }

}  // namespace heddle::ir
