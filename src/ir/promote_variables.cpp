#include <map>
#include <numeric>
#include <set>

#include "ir/passes.h"

namespace heddle::ir {
namespace {

class Promoter {
 public:
  explicit Promoter(Kernel& kernel) : kernel_(kernel), replacement_(kernel.values.size()) {
    std::iota(replacement_.begin(), replacement_.end(), 0);
  }

  /// Maps each variable in scope to the value that it holds.
  using Contents = std::map<ValueId, ValueId>;

  void rewrite(Region& region, Contents& contents) {
    std::vector<Node> kept;
    for (Node& node : region.nodes) {
      for (ValueId& operand : node.operands) operand = replacement_[operand];
      const bool on_variable = !node.operands.empty() && contents.contains(node.operands[0]);
      if (node.op == Op::registers && node.attributes[0] == 1) {
        const ValueId zero = kernel_.add_value(kernel_.type(node.result()));
        contents[node.result()] = zero;
        kept.push_back({Op::constant, {}, {0}, {zero}, {}, node.location});
      } else if (on_variable && node.op == Op::read_register) {
        replacement_[node.result()] = contents[node.operands[0]];
      } else if (on_variable && node.op == Op::write_register) {
        contents[node.operands[0]] = node.operands[1];
      } else {
        if (!node.regions.empty()) carry_variables(node, contents);
        kept.push_back(std::move(node));
      }
    }
    region.nodes = std::move(kept);
    for (ValueId& yield : region.yields) yield = replacement_[yield];
  }

 private:
  void carry_variables(Node& node, Contents& contents) {
    std::set<ValueId> written;
    for (const Region& region : node.regions) {
      walk(region, [&](const Node& inner) {
        if (inner.op == Op::write_register && contents.contains(inner.operands[0])) {
          written.insert(inner.operands[0]);
        }
      });
    }
    const bool loop = node.op != Op::if_;
    std::map<ValueId, ValueId> before;
    for (const ValueId variable : written) before[variable] = contents[variable];
    for (Region& region : node.regions) {
      for (const auto& [variable, value] : before) {
        contents[variable] = loop ? fresh(variable, region.arguments) : value;
      }
      rewrite(region, contents);
      for (const ValueId variable : written) region.yields.push_back(contents[variable]);
    }
    for (const auto& [variable, value] : before) {
      if (loop) node.operands.push_back(value);
      contents[variable] = fresh(variable, node.results);
    }
  }

  ValueId fresh(ValueId variable, std::vector<ValueId>& list) {
    return list.emplace_back(kernel_.add_value(kernel_.type(variable)));
  }

  Kernel& kernel_;
  std::vector<ValueId> replacement_;
};

}  // namespace

void promote_variables(Kernel& kernel) {
  Promoter::Contents contents;
  Promoter(kernel).rewrite(kernel.body, contents);
}

}  // namespace heddle::ir
