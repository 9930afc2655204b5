// Checkpoints in several files, which a JSON index ties together.
#pragma once

#include <map>
#include <string>

#include "io/formats/contents.h"

namespace heddle::io {

constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";
/// Beside them, the chat template for conversations that have tools.
constexpr const char* kToolTemplateFile = "additional_chat_templates/tool_use.jinja";

/// The shard of each tensor, as a relative path that stays inside the index's folder.
std::map<std::string, std::string> read_shard_index(const std::string& path);

/// The tensors that the index names, and the metadata of their shards.
Contents read_shards(const std::string& index);

/// Whether `path` is relative, printable, and has no empty, "." or ".." part.
bool stays_inside_folder(const std::string& path);

}  // namespace heddle::io
