#pragma once

#include <vector>

#include "ir/kernel.h"

namespace heddle::ir {

/// Visits every list of `node` (an if, for or while) that has one entry for each carried value, as
/// `visit(list, first, defines)`. Entry `first + i` belongs to result `i`; `defines` tells
/// arguments and results from the operands and yields that flow into them.
template <class AnyNode, class Visit>
void for_each_carried_list(AnyNode& node, Visit visit) {
  const std::size_t count = node.results.size();
  const auto tail = [&](auto& list, bool defines) { visit(list, list.size() - count, defines); };
  if (node.op != Op::if_) tail(node.operands, false);
  for (auto& region : node.regions) {
    if (node.op != Op::if_) tail(region.arguments, true);
    tail(region.yields, false);
  }
  tail(node.results, true);
}

}  // namespace heddle::ir
