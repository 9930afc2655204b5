// The safetensors format and its shard index.
#pragma once

#include <map>
#include <string>

#include <heddle/io/checkpoint.h>

namespace heddle::io {

constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";

/// Maps the file and checks its whole header.
std::map<std::string, StoredTensor> read_safetensors(const std::string& path);

/// The shard of each tensor, as a relative path that stays inside the index's folder.
std::map<std::string, std::string> read_shard_index(const std::string& path);

/// Whether `path` is relative, printable, and has no empty, "." or ".." part.
bool stays_inside_folder(const std::string& path);

}  // namespace heddle::io
