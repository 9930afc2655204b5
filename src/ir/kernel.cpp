#include "ir/kernel.h"

#include <algorithm>

#include "base/math.h"

namespace heddle::ir {

void walk(const Region& region, const std::function<void(const Node&)>& visit) {
  for (const Node& node : region.nodes) {
    visit(node);
    for (const Region& inner : node.regions) walk(inner, visit);
  }
}

bool contains(const Region& region, Op op) {
  return std::ranges::any_of(region.nodes, [&](const Node& node) {
    return node.op == op || std::ranges::any_of(node.regions, [&](const Region& inner) {
             return contains(inner, op);
           });
  });
}

SharedLayout shared_layout(const Kernel& kernel) {
  SharedLayout layout{.offsets = std::vector<std::int64_t>(kernel.shared.size())};
  for (const bool dynamic : {false, true}) {
    for (std::size_t i = 0; i < kernel.shared.size(); ++i) {
      const SharedArray& array = kernel.shared[i];
      if ((array.count == SharedArray::kDynamic) != dynamic) continue;
      layout.offsets[i] = round_up(layout.static_bytes, array.alignment);
      layout.static_bytes =
          layout.offsets[i] + (dynamic ? 0 : array.count * kernel.type(array.value).bytes());
    }
  }
  return layout;
}

std::string symbol_name(const Kernel& kernel) {
  constexpr std::size_t kLongest = 96;
  std::string symbol = "heddle_";
  for (const char c : kernel.name.substr(0, kLongest)) {
    if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9')) {
      symbol += c;
    } else if (symbol.back() != '_') {
      symbol += '_';
    }
  }
  return symbol;
}

}  // namespace heddle::ir
