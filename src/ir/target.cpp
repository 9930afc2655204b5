#include <heddle/ir.h>

#include <array>

#include "base/fail.h"

namespace heddle {
namespace {

constexpr std::array<std::string_view, kFeatureCount> kFeatureNames{
    "serial_blocks", "subgroup_matrix",  "async_copy",    "named_barriers",
    "tensor_copy",   "warpgroup_matrix", "clusters",      "dependent_launch",
    "packed_halves", "wave64_matrix",    "wave32_matrix", "ordered_blocks"};

}  // namespace

std::string_view to_string(Feature feature) {
  return kFeatureNames.at(static_cast<std::size_t>(feature));
}

Feature parse_feature(std::string_view name) {
  for (int i = 0; i < kFeatureCount; ++i) {
    if (kFeatureNames.at(i) == name) return static_cast<Feature>(i);
  }
  fail("feature: '{}' is not one of {}", name, fmt::join(kFeatureNames, ", "));
}

std::string to_string(Type type) {
  const std::string name(to_string(type.dtype));
  return type.is_vector() ? fmt::format("{}x{}", name, type.lanes) : name;
}

}  // namespace heddle
