#pragma once

#include "llm/weights/stored_weight.h"

namespace heddle::llm {

/// Writes the model of a hub name or a folder, with its tokenizer and chat template, as llama.cpp
/// reads one. `type` is that of the matrices as GGUF spells it: F32, F16, BF16, Q8_0 or Q4_0.
/// Without one they keep their own. One tensor is in memory at a time, and the file appears whole
/// or not at all. Gives the number of tensors.
///
/// `replace`, if given, is called once the settings have been checked, for weights to write in the
/// place of the stored ones. They have an output layer unless it is tied.
std::int64_t save_as_gguf(const std::string& model, const std::string& path,
                          const std::optional<std::string>& type,
                          const std::function<StoredWeights()>& replace = {});

}  // namespace heddle::llm
