// A GGUF file's metadata as transformers' settings.
#pragma once

#include <map>

#include <heddle/io/checkpoint.h>

#include "llm/config.h"
#include "llm/weights/gguf_names.h"

namespace heddle::llm {

/// The metadata under its own keys, but for the tokenizer's lists and texts.
Config gguf_keys(const std::string& path, const io::Checkpoint& file);

/// Throws `UnsupportedError` for one that is unknown.
const GgufArchitecture& gguf_architecture(const Config& keys);

/// `config.json`, for a model whose tensors are in those files. Throws `UnsupportedError` for a key
/// of the architecture's that it does not know.
Config gguf_config(const Config& keys, const std::map<std::string, io::Checkpoint>& file_of);

/// `generation_config.json`.
Config gguf_generation(const Config& keys, const io::Checkpoint& file);

}  // namespace heddle::llm
