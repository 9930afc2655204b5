#include "drivers/check/steering.h"

#include <span>
#include <utility>

#include "ir/carried.h"

namespace heddle::drivers::check {
namespace {

using ir::Node;
using ir::Op;
using ir::ValueId;

/// Works backwards from a loop's tests and effects to all that they depend on.
class Steering {
 public:
  Steering(const ir::Kernel& kernel, const Node& loop) : steers_(kernel.values.size()) {
    while (std::exchange(grew_, false)) visit(loop);
  }

  std::vector<bool> take() { return std::move(steers_); }

 private:
  void mark(ValueId value) {
    grew_ |= !steers_[value];
    steers_[value] = true;
  }

  /// Gives whether it matters that the node runs.
  bool visit(const Node& node) {
    const bool matters = node.regions.empty() ? plain_matters(node) : visit_regions(node);
    if (!matters) return false;
    const bool is_loop = node.op == Op::for_ || node.op == Op::while_;
    const std::size_t own = node.operands.size() - (is_loop ? node.results.size() : 0);
    for (const ValueId operand : std::span(node.operands).first(own)) mark(operand);
    return true;
  }

  bool plain_matters(const Node& node) const {
    if (node.op == Op::write_register) return steers_[node.operands[0]];
    const bool only_computes = node.op == Op::registers || node.op == Op::read_register ||
                               ir::info(node.op).effect == ir::Effect::pure;
    return !only_computes || steers_[node.result()];
  }

  bool visit_regions(const Node& node) {
    bool matters = node.op == Op::while_;
    if (matters) mark(node.regions[0].yields[0]);
    for (std::size_t i = 0; i < node.results.size(); ++i) matters |= visit_carried(node, i);
    for (const ir::Region& region : node.regions) {
      for (auto inner = region.nodes.rbegin(); inner != region.nodes.rend(); ++inner)
        matters |= visit(*inner);
    }
    return matters;
  }

  /// A carried value steers under all of its names if it does under one.
  bool visit_carried(const Node& node, std::size_t i) {
    bool steers = false;
    ir::for_each_carried_list(node, [&](const auto& list, std::size_t first, bool defines) {
      steers |= defines && steers_[list[first + i]];
    });
    if (!steers) return false;
    ir::for_each_carried_list(
        node, [&](const auto& list, std::size_t first, bool) { mark(list[first + i]); });
    return true;
  }

  std::vector<bool> steers_;
  bool grew_ = true;
};

}  // namespace

std::vector<bool> steering_values(const ir::Kernel& kernel, const Node& loop) {
  std::vector<bool> steers = Steering(kernel, loop).take();
  for (const ir::Region& region : loop.regions) {
    ir::walk(region, [&](const Node& node) {
      if (node.op == Op::registers) steers[node.result()] = false;
    });
  }
  return steers;
}

}  // namespace heddle::drivers::check
