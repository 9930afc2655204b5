// Filling a module's tensors from other tensors or from files.
#include <heddle/nn/module.h>

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "io/quote.h"
#include "nn/ties.h"

namespace heddle::nn {
namespace {

using Shapes = std::map<std::string, Shape>;

struct Plan {
  LoadReport report;
  /// Each tensor to fill, under the name to fill it from.
  NamedTensors copies;
};

void require_none(const std::vector<std::string>& names, std::string_view problem) {
  if (names.empty()) return;
  fail("load_state_dict: {} is {}{}", io::quote(names[0]), problem,
       names.size() > 1 ? fmt::format(" (and {} more)", names.size() - 1) : "");
}

Plan plan_load(const NamedTensors& own, Shapes given, bool strict) {
  Plan plan;
  const auto copy_into = [&](const Tensor& tensor) {
    return std::ranges::find_if(plan.copies,
                                [&](const auto& copy) { return are_tied(copy.second, tensor); });
  };
  for (const auto& [name, tensor] : own) {
    const auto found = given.extract(name);
    if (!found) continue;
    HEDDLE_REQUIRE(found.mapped() == tensor.shape(),
                   "load_state_dict: {} has the shape {}, but the module needs {}", io::quote(name),
                   to_string(found.mapped()), to_string(tensor.shape()));
    if (const auto tied = copy_into(tensor); tied != plan.copies.end()) plan.copies.erase(tied);
    plan.copies.emplace_back(name, tensor);
  }
  for (const auto& [name, tensor] : own) {
    if (copy_into(tensor) == plan.copies.end()) plan.report.missing_keys.push_back(name);
  }
  for (const auto& unused : given) plan.report.unexpected_keys.push_back(unused.first);
  if (strict) {
    require_none(plan.report.missing_keys, "missing");
    require_none(plan.report.unexpected_keys, "not in the module");
  }
  return plan;
}

void copy_stored(const Tensor& tensor, const io::StoredTensor& stored) {
  if (stored.dtype == tensor.dtype()) {
    tensor.copy_from_host(stored.bytes.data());
    return;
  }
  const auto convert = [&](const Tensor& part, std::int64_t first) {
    part.copy_(from_host(stored.bytes.data() + first * size_of(stored.dtype), stored.dtype,
                         part.shape(), {.device = tensor.device()}));
  };
  if (!tensor.is_contiguous()) {
    convert(tensor, 0);
    return;
  }
  // In pieces, so that the device never holds a large tensor in both dtypes.
  constexpr std::int64_t kPiece = 1 << 22;
  const Tensor flat = tensor.view({tensor.numel()});
  for (std::int64_t first = 0; first < flat.numel(); first += kPiece) {
    convert(flat.narrow(0, first, std::min(kPiece, flat.numel() - first)), first);
  }
}

}  // namespace

LoadReport Module::load_state_dict(const NamedTensors& state, bool strict) {
  std::map<std::string, Tensor> sources;
  Shapes shapes;
  for (const auto& [name, tensor] : state) {
    sources[name] = tensor;
    shapes[name] = tensor.shape();
  }
  const Plan plan = plan_load(state_dict(), std::move(shapes), strict);
  for (const auto& [name, tensor] : plan.copies) tensor.copy_(sources.at(name));
  return plan.report;
}

LoadReport Module::load_state_dict(const io::Checkpoint& checkpoint, bool strict) {
  Shapes shapes;
  for (const std::string& name : checkpoint.names()) shapes[name] = checkpoint.at(name).shape;
  const Plan plan = plan_load(state_dict(), std::move(shapes), strict);
  for (const auto& [name, tensor] : plan.copies) copy_stored(tensor, checkpoint.at(name));
  return plan.report;
}

}  // namespace heddle::nn
