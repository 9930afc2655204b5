// DeepSeek-V4's checkpoints, those that transformers saves too, have other names than its modules.
#pragma once

#include <string>

namespace heddle::llm {

/// It leaves a module's own name as it is.
std::string from_deepseek_name(const std::string& stored);
/// transformers reads its modules' names too, but for the experts'.
std::string to_deepseek_name(const std::string& name);

}  // namespace heddle::llm
