#include "llm/adapters/places.h"

namespace heddle::llm {
namespace {

void list_children(const nn::Module& parent, const std::string& prefix,
                   std::vector<NamedModule>& all) {
  for (const auto& [name, child] : parent.named_children()) {
    all.push_back({prefix + name, child.get(), &parent});
    list_children(*child, prefix + name + ".", all);
  }
}

}  // namespace

nn::Linear* NamedModule::linear() const {
  // Stacks of quantised experts are kept in layers that never run.
  return name.find(".experts.") == name.npos ? dynamic_cast<nn::Linear*>(module) : nullptr;
}

Tensor NamedModule::from_stored(const Tensor& down) const { return down; }
Tensor NamedModule::to_stored(const Tensor& down) const { return down; }

std::vector<NamedModule> named_modules(const Model& model) {
  std::vector<NamedModule> all;
  list_children(model, "", all);
  return all;
}

bool name_ends_with(std::string_view name, std::string_view end) {
  return name.ends_with(end) && (name == end || name[name.size() - end.size() - 1] == '.');
}

}  // namespace heddle::llm
