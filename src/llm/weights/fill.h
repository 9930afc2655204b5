#pragma once

#include <heddle/nn/module.h>

#include "llm/weights/stored_weight.h"

namespace heddle::llm {

/// Gives every tensor of the model its weight, which has the model's name for it. A quantised one
/// stays so in a `nn::MatrixLayer` and among experts. A name that starts with `body` must have a
/// place. Every check comes before the first weight is read.
void fill_model(nn::Module& model, StoredWeights weights, std::string_view body);
/// Only those checks.
void check_weights_fit(nn::Module& model, StoredWeights weights, std::string_view body);

}  // namespace heddle::llm
