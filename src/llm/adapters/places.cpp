#include "llm/adapters/places.h"

#include "llm/parts/delta_net.h"

namespace heddle::llm {
namespace {

void list_children(const nn::Module& parent, const std::string& prefix,
                   std::vector<NamedModule>& all) {
  for (const auto& [name, child] : parent.named_children()) {
    all.push_back({prefix + name, child.get(), &parent});
    list_children(*child, prefix + name + ".", all);
  }
}

/// Null unless the layer's columns are in the order of `DeltaSettings::deals_output`.
const DeltaSettings* dealing_settings(const NamedModule& place) {
  const auto* delta = dynamic_cast<const DeltaNet*>(place.parent);
  const bool deals =
      delta != nullptr && delta->settings().deals_output && &delta->output() == place.module;
  return deals ? &delta->settings() : nullptr;
}

/// Takes the first head of each of the groups, then the second of each, and so on.
Tensor deal_heads(const Tensor& down, std::int64_t groups, std::int64_t head_size) {
  return down.unflatten(1, {groups, -1, head_size}).transpose(1, 2).flatten(1).contiguous();
}

}  // namespace

nn::Linear* NamedModule::linear() const {
  // Stacks of quantised experts are kept in layers that never run.
  return name.find(".experts.") == name.npos ? dynamic_cast<nn::Linear*>(module) : nullptr;
}

Tensor NamedModule::from_stored(const Tensor& down) const {
  const DeltaSettings* delta = dealing_settings(*this);
  return delta != nullptr ? deal_heads(down, delta->key_heads, delta->value_size) : down;
}

Tensor NamedModule::to_stored(const Tensor& down) const {
  const DeltaSettings* delta = dealing_settings(*this);
  if (delta == nullptr) return down;
  return deal_heads(down, delta->heads / delta->key_heads, delta->value_size);
}

std::vector<NamedModule> named_modules(const Model& model) {
  std::vector<NamedModule> all;
  list_children(model, "", all);
  return all;
}

bool name_ends_with(std::string_view name, std::string_view end) {
  return name.ends_with(end) && (name == end || name[name.size() - end.size() - 1] == '.');
}

}  // namespace heddle::llm
