#pragma once

#include <vector>

#include "llm/config.h"

namespace heddle::llm {

/// RoPE's `head_size / 2` frequencies, from a model's `config.json` in its old form or its new one.
std::vector<float> rope_frequencies(const Config& config, std::int64_t head_size);

}  // namespace heddle::llm
