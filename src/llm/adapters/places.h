// The layers of a model as a PEFT folder sees them.
#pragma once

#include <string>
#include <vector>

#include <heddle/llm/model.h>
#include <heddle/nn/layers.h>

namespace heddle::llm {

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
/// PEFT's word for every linear layer but the output layer.
inline constexpr std::string_view kAllLinear = "all-linear";
/// A stored name is the first, a layer's name, and one of the others.
inline constexpr std::string_view kPeftPrefix = "base_model.model.";
inline constexpr std::string_view kDownSuffix = ".lora_A.weight";
inline constexpr std::string_view kUpSuffix = ".lora_B.weight";
/// What the names of the text's layers start with, in a model that also has images; and without.
inline constexpr std::string_view kNestedBody = "model.language_model.";
inline constexpr std::string_view kPlainBody = "model.";

struct NamedModule {
  /// Null unless an adapter can go there.
  nn::Linear* linear() const;
  bool encodes_images() const { return name.starts_with("model.visual."); }
  /// A `down` matrix with its columns in this layer's order, from transformers' order; and back.
  Tensor from_stored(const Tensor& down) const;
  Tensor to_stored(const Tensor& down) const;

  std::string name;
  nn::Module* module = nullptr;
  const nn::Module* parent = nullptr;
};

/// All below the model, in the order of registration.
std::vector<NamedModule> named_modules(const Model& model);

/// Whether the name is `end`, or ends with it after a dot.
bool name_ends_with(std::string_view name, std::string_view end);

}  // namespace heddle::llm
