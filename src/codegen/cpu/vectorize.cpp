// Cuts a kernel at its barriers into phases, each a loop over the block's subgroups.
#include <algorithm>
#include <map>
#include <unordered_set>
#include <utility>

#include "base/fail.h"
#include "base/math.h"
#include "codegen/cpu/passes.h"
#include "codegen/cpu/subgroup.h"

namespace heddle::codegen::cpu {
namespace {

// Longer chains of index arithmetic are stored, so that code stays linear in the kernel's size.
constexpr int kMaxRecomputedDepth = 8;

bool has_barrier(const ir::Node& node) {
  return std::ranges::any_of(node.regions,
                             [](const ir::Region& inner) { return contains(inner, Op::barrier); });
}

/// The operands that decide whether a node's regions run, and how often.
Values conditions(const ir::Node& node) {
  if (node.op == Op::while_) return {node.regions[0].yields[0]};
  return {node.operands.begin(), node.operands.begin() + (node.op == Op::if_ ? 1 : 3)};
}

void count_uses(const ir::Node& node, std::map<ValueId, int>& uses) {
  for (const ValueId operand : node.operands) ++uses[operand];
  for (const ir::Region& region : node.regions) {
    for (const ir::Node& inner : region.nodes) count_uses(inner, uses);
    for (const ValueId yield : region.yields) ++uses[yield];
  }
}

/// A value reaches a later phase in one of three ways. What the whole block agrees on and follows
/// from the arguments is computed once, outside the phases; a thread's position and short index
/// arithmetic are computed again; the rest is stored, for each subgroup, in a slot.
class Vectorizer {
 public:
  Vectorizer(const ir::Kernel& source, int width)
      : source_(source),
        width_(width),
        subgroups_(static_cast<int>(ceil_div(source.block_threads(), width))),
        out_(source),
        subgroup_(source, width, out_) {
    for (const ir::Parameter& parameter : source.parameters) hoisted_.insert(parameter.value);
    for (const ir::SharedArray& array : source.shared) hoisted_.insert(array.value);
    for (const ir::Node& node : source.body.nodes) count_uses(node, uses_);
  }

  ir::Kernel run() {
    emit_region(source_.body, {});
    return out_.finish();
  }

 private:
  struct Slot {
    ValueId array;
    bool varies;
  };
  /// A value that a phase ends by storing in the slot of another.
  struct Move {
    ValueId to;
    ValueId from;
  };
  struct Recipe {
    const ir::Node* node;
    int depth;
  };
  using Moves = std::vector<Move>;

  static Moves moves(const Values& to, const Values& from) {
    Moves result;
    const std::size_t skipped = from.size() - to.size();
    for (std::size_t i = 0; i < to.size(); ++i) result.push_back({to[i], from[skipped + i]});
    return result;
  }

  const Slot& slot(ValueId value) {
    if (!slots_.contains(value)) {
      const Type type = source_.type(value);
      const bool varies = subgroup_.varies(value);
      const int count = subgroups_ * type.lanes * (varies ? width_ : 1);
      slots_[value] = {out_.scratch(type.dtype, count), varies};
    }
    return slots_[value];
  }

  Spread read(ValueId value, ValueId subgroup) {
    const Slot& from = slots_.at(value);
    const Type type = source_.type(value);
    const ValueId first = place(value, subgroup);
    if (!from.varies) return {out_.emit(Op::load, type, {from.array, first}, {0})};
    Spread spread;
    for (int lane = 0; lane < type.lanes; ++lane) {
      const ValueId at = out_.offset(first, lane * width_);
      spread.parts.push_back(out_.emit(Op::load, {type.dtype, width_}, {from.array, at}, {0}));
    }
    return spread;
  }

  void write(const Move& move, ValueId subgroup) {
    const Slot& to = slot(move.to);
    const Spread& spread = subgroup_[move.from];
    const ValueId first = place(move.to, subgroup);
    std::int64_t done = 0;
    for (const ValueId part : to.varies ? subgroup_.parts(spread) : Values{spread.scalar}) {
      out_.effect(Op::store, {to.array, out_.offset(first, done), part}, {0});
      done += width_;
    }
  }

  ValueId place(ValueId value, ValueId subgroup) {
    const int count = source_.type(value).lanes * (slots_.at(value).varies ? width_ : 1);
    return out_.binary(Op::multiply, subgroup, out_.i32(count));
  }

  /// A value that the whole block agrees on, between phases.
  ValueId agreed(ValueId value) {
    return hoisted_.contains(value) ? subgroup_[value].scalar : read(value, out_.i32(0)).scalar;
  }

  /// Emits or remembers a node that need not be part of any one phase, and says whether it did.
  bool lift(const ir::Node& node) {
    if (ir::info(node.op).effect != ir::Effect::pure || !node.regions.empty()) return false;
    int depth = 0;
    for (const ValueId operand : node.operands) {
      if (hoisted_.contains(operand)) continue;
      const auto recipe = recipes_.find(operand);
      if (recipe == recipes_.end()) return false;
      depth = std::max(depth, recipe->second.depth);
    }
    const ValueId value = node.result();
    const bool position = ir::info(node.op).variance != ir::Variance::uniform;
    if (depth == 0 && !position) {
      subgroup_.emit(node);
      hoisted_.insert(value);
      return true;
    }
    const bool index = is_integer(source_.type(value).dtype) &&
                       (!subgroup_.varies(value) || subgroup_.strided(value));
    if (!position && (!index || depth == kMaxRecomputedDepth)) return false;
    recipes_[value] = {&node, depth + 1};
    return true;
  }

  /// Makes a value from outside the phase available in it.
  void fetch(ValueId value, ValueId subgroup, std::unordered_set<ValueId>& present) {
    if (hoisted_.contains(value) || !present.insert(value).second) return;
    if (const auto recipe = recipes_.find(value); recipe != recipes_.end()) {
      const ir::Node& node = *recipe->second.node;
      for (const ValueId operand : node.operands) fetch(operand, subgroup, present);
      subgroup_.emit(node);
    } else if (slots_.contains(value)) {
      subgroup_.bind(value, read(value, subgroup));
    }
  }

  void emit_phase(const std::vector<const ir::Node*>& nodes, const Moves& last) {
    std::map<ValueId, int> uses;
    for (const ir::Node* node : nodes) count_uses(*node, uses);
    Moves stores;
    for (const Move& move : last) {
      if (hoisted_.contains(move.to)) continue;
      ++uses[move.from];
      stores.push_back(move);
    }
    for (const ir::Node* node : nodes) {
      for (const ValueId result : node->results) {
        const auto here = uses.find(result);
        if (uses_[result] > (here == uses.end() ? 0 : here->second)) {
          stores.push_back({result, result});
        }
      }
    }
    if (nodes.empty() && stores.empty()) return;
    out_.repeat(subgroups_, [&](ValueId subgroup) {
      subgroup_.enter(subgroup);
      std::unordered_set<ValueId> present;
      for (const auto& use : uses) fetch(use.first, subgroup, present);
      for (const ir::Node* node : nodes) subgroup_.emit(*node);
      for (const Move& move : stores) write(move, subgroup);
    });
  }

  void emit_region(const ir::Region& region, const Moves& last) {
    std::vector<const ir::Node*> phase;
    for (const ir::Node& node : region.nodes) {
      if (node.op == Op::barrier) {
        emit_phase(std::exchange(phase, {}), {});
      } else if (has_barrier(node)) {
        emit_control(node, std::exchange(phase, {}));
      } else if (!lift(node)) {
        phase.push_back(&node);
      }
    }
    emit_phase(phase, last);
  }

  /// Has a phase store the conditions that `agreed` will need.
  static Moves with_conditions(Moves moves, const ir::Node& node) {
    for (const ValueId condition : conditions(node)) moves.push_back({condition, condition});
    return moves;
  }

  /// A branch or loop around a barrier, after the `phase` that leads to it. It carries nothing
  /// itself: its arguments and results are slots.
  void emit_control(const ir::Node& node, const std::vector<const ir::Node*>& phase) {
    for (const ValueId condition : conditions(node)) {
      if (subgroup_.variance(condition) == ir::Variance::uniform) continue;
      fail<UnsupportedError>(
          "kernel '{}': a barrier depends on the branch, loop or exit at {}:{}, whose condition "
          "may differ "
          "between the threads of a block; compute it from block_index and not from global_index "
          "or "
          "thread_index, or move the barrier out of it",
          source_.name, node.location.file, node.location.line);
    }
    std::vector<ir::Region> regions;
    const auto add_region = [&](const ir::Region& region, const Moves& last) {
      regions.push_back(out_.region({}, [&](const Values&) {
        emit_region(region, last);
        return Values{};
      }));
    };
    const ir::Region& first = node.regions[0];
    Values operands;
    Values results = node.results;  // Whose slots hold the results in the end.
    if (node.op == Op::if_) {
      emit_phase(phase, with_conditions({}, node));
      operands = {agreed(node.operands[0])};
      for (const ir::Region& side : node.regions) add_region(side, moves(results, side.yields));
    } else if (node.op == Op::for_) {
      const ValueId counter = first.arguments[0];
      results.assign(first.arguments.begin() + 1, first.arguments.end());
      emit_phase(phase, with_conditions(moves(results, node.operands), node));
      for (const ValueId bound : conditions(node)) operands.push_back(agreed(bound));
      regions.push_back(out_.region({source_.type(counter)}, [&](const Values& arguments) {
        subgroup_.bind(counter, {arguments[0]});
        hoisted_.insert(counter);
        emit_region(first, moves(results, first.yields));
        return Values{};
      }));
    } else {
      const ir::Region& body = node.regions[1];
      results = body.arguments;
      emit_phase(phase, moves(first.arguments, node.operands));
      regions.push_back(out_.region({}, [&](const Values&) {
        emit_region(first, with_conditions(moves(results, first.yields), node));
        return Values{agreed(first.yields[0])};
      }));
      add_region(body, moves(first.arguments, body.yields));
    }
    out_.emit(node.op, {}, operands, node.attributes, std::move(regions));
    for (std::size_t i = 0; i < results.size(); ++i) {
      slots_[node.results[i]] = Slot(slots_.at(results[i]));
    }
  }

  const ir::Kernel& source_;
  const int width_;
  const int subgroups_;
  Emitter out_;
  Subgroup subgroup_;
  std::map<ValueId, int> uses_;
  std::unordered_set<ValueId> hoisted_;
  std::unordered_map<ValueId, Recipe> recipes_;
  std::unordered_map<ValueId, Slot> slots_;
};

}  // namespace

ir::Kernel vectorize(const ir::Kernel& kernel, int width) {
  return Vectorizer(kernel, width).run();
}

}  // namespace heddle::codegen::cpu
