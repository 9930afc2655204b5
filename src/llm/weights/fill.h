#pragma once

#include <heddle/nn/module.h>

#include "llm/weights/stored_weight.h"

namespace heddle::llm {

using Modules = std::map<std::string, nn::Module*>;

/// Each under what its tensors' names start with.
Modules modules_below(const nn::Module& module, const std::string& prefix = "");

/// For what the names of a module's tensors start with.
inline bool holds_experts(const std::string& prefix) { return prefix.ends_with(".experts."); }

/// Gives every tensor of the model its weight, which has the model's name for it. A quantised one
/// stays so in a `nn::MatrixLayer` and among experts. A name that starts with `body` must have a
/// place. Every check comes before the first weight is read.
void fill_model(nn::Module& model, StoredWeights weights, std::string_view body);
/// Only those checks.
void check_weights_fit(nn::Module& model, StoredWeights weights, std::string_view body);

}  // namespace heddle::llm
