#pragma once

#include <heddle/nn/layers.h>

namespace heddle::llm {

using LinearLayers = std::vector<std::pair<std::string, nn::Linear*>>;

/// The modules that are linear layers in transformers too, under their names and in order. Experts
/// are not among them.
inline LinearLayers linear_layers(const nn::Module& module, const std::string& prefix = "") {
  LinearLayers all;
  for (const auto& [name, child] : module.named_children()) {
    if (auto* layer = dynamic_cast<nn::Linear*>(child.get())) {
      all.emplace_back(prefix + name, layer);
    } else if (name != "experts") {
      const LinearLayers within = linear_layers(*child, prefix + name + ".");
      all.insert(all.end(), within.begin(), within.end());
    }
  }
  return all;
}

}  // namespace heddle::llm
