#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace heddle::llm {

/// Writes the model of a hub name or a folder, with its tokenizer and chat template, as llama.cpp
/// reads one. `type` is that of the matrices as GGUF spells it: F32, F16, BF16, Q8_0 or Q4_0.
/// Without one they keep their own. One tensor is in memory at a time, and the file appears whole
/// or not at all. Gives the number of tensors.
std::int64_t save_as_gguf(const std::string& model, const std::string& path,
                          const std::optional<std::string>& type);

}  // namespace heddle::llm
