#include "tensor/fuser/expression.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "tensor/pointwise.h"
#include "tensor/reduction.h"

namespace heddle::tensors {

std::string Expression::name() const {
  constexpr std::size_t kMostNames = 4;
  std::vector<std::string_view> names;
  for (const Step& step : steps) {
    const std::string_view name = step.op != nullptr ? step.op->name : step.reduction->name;
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  if (names.size() > kMostNames) {
    names.resize(kMostNames);
    names.emplace_back("etc");
  }
  return fmt::format("{}", fmt::join(names, "_"));
}

std::vector<bool> Expression::needed_by(std::vector<bool> roots) const {
  for (std::size_t i = steps.size(); i-- > 0;) {
    if (roots[i]) for_each_operand(steps[i], Use::Source::step, [&](int s) { roots[s] = true; });
  }
  return roots;
}

std::vector<bool> Expression::stored_steps() const {
  std::vector<bool> stored(steps.size());
  for (const Array& array : arrays) {
    if (array.is_stored()) stored[array.stored] = true;
  }
  return stored;
}

}  // namespace heddle::tensors
