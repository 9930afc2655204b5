#include "ir/operations.h"

#include <array>

namespace heddle::ir {
namespace {

/// Lets the table's last column name either a feature or none.
struct Needs {
  using enum Feature;
  static constexpr std::nullopt_t portable = std::nullopt;
};

struct Varies {
  using enum Variance;
  static constexpr Variance operands = uniform;
};

constexpr std::array kOperations{
#define OPERATION(name, signature, effect, variance, feature) \
  OpInfo{#name, Signature::signature, Effect::effect, Varies::variance, Needs::feature},
#include <heddle/ir/operations.def>
#undef OPERATION
};

}  // namespace

const OpInfo& info(Op op) { return kOperations.at(static_cast<std::size_t>(op)); }

std::string_view name_of(Op op) { return info(op).name; }

}  // namespace heddle::ir
