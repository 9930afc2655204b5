#include <algorithm>
#include <ranges>

#include "ir/carried.h"
#include "ir/passes.h"

namespace heddle::ir {
namespace {

class Liveness {
 public:
  explicit Liveness(const Kernel& kernel) : live_(kernel.values.size()) {
    // A loop's later trips can need what its earlier ones carry, so repeat until nothing is added.
    do {
      changed_ = false;
      mark(kernel.body);
    } while (changed_);
  }

  bool is_live(ValueId value) const { return live_[value]; }

  void sweep(Region& region) const {
    std::erase_if(region.nodes, [&](Node& node) {
      if (!node.regions.empty()) sweep_regions(node);
      return !is_needed(node) && std::ranges::all_of(node.regions, [](const Region& inner) {
        return inner.nodes.empty();
      });
    });
  }

 private:
  bool is_needed(const Node& node) const {
    return info(node.op).effect == Effect::write ||
           std::ranges::any_of(node.results, [&](ValueId result) { return is_live(result); });
  }

  void use(ValueId value) {
    changed_ = changed_ || !live_[value];
    live_[value] = true;
  }

  /// Returns whether any node of the region is needed.
  bool mark(const Region& region) {
    bool any = false;
    for (const Node& node : region.nodes | std::views::reverse) {
      bool needed = is_needed(node);
      std::size_t own_operands = node.operands.size();
      if (!node.regions.empty()) {
        mark_carried(node);
        if (node.op == Op::while_) use(node.regions[0].yields[0]);
        if (node.op != Op::if_) own_operands -= node.results.size();
        for (const Region& inner : node.regions) needed = mark(inner) || needed;
      }
      if (!needed) continue;
      any = true;
      for (std::size_t i = 0; i < own_operands; ++i) use(node.operands[i]);
    }
    return any;
  }

  /// A carried value is kept whole if it is used under any of its names.
  void mark_carried(const Node& node) {
    for (std::size_t i = 0; i < node.results.size(); ++i) {
      bool used = false;
      for_each_carried_list(node, [&](const auto& list, std::size_t first, bool defines) {
        used = used || (defines && is_live(list[first + i]));
      });
      if (!used) continue;
      for_each_carried_list(
          node, [&](const auto& list, std::size_t first, bool) { use(list[first + i]); });
    }
  }

  void sweep_regions(Node& node) const {
    const std::vector<ValueId> results = node.results;
    for_each_carried_list(node, [&](std::vector<ValueId>& list, std::size_t first, bool) {
      std::size_t end = first;
      for (std::size_t i = 0; i < results.size(); ++i) {
        if (is_live(results[i])) list[end++] = list[first + i];
      }
      list.resize(end);
    });
    for (Region& inner : node.regions) sweep(inner);
  }

  std::vector<bool> live_;
  bool changed_ = false;
};

}  // namespace

void remove_dead_code(Kernel& kernel) {
  const Liveness liveness(kernel);
  liveness.sweep(kernel.body);
  std::erase_if(kernel.shared,
                [&](const SharedArray& array) { return !liveness.is_live(array.value); });
  std::erase_if(kernel.local,
                [&](const LocalArray& array) { return !liveness.is_live(array.value); });
}

}  // namespace heddle::ir
