// What a model's files say of how to generate.
#pragma once

#include <heddle/llm/model.h>

#include "llm/weights/model_files.h"

namespace heddle::llm {

/// Throws `UnsupportedError` for a setting that would change the answer, and that Heddle lacks.
SamplingDefaults read_sampling(const Config& generation);

/// Those of `config.json` and `generation_config.json`, and the tokenizer's, in order.
std::vector<std::int32_t> read_stop_ids(const ModelFiles& files);

}  // namespace heddle::llm
