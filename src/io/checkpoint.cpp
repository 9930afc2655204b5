#include <heddle/io/checkpoint.h>

#include <filesystem>

#include "base/fail.h"
#include "io/quote.h"
#include "io/safetensors.h"

namespace heddle::io {
namespace {

namespace fs = std::filesystem;
using Tensors = std::map<std::string, StoredTensor>;

std::string find_weights(const std::string& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return path;
  for (const char* name : {kWeightsFile, kWeightsIndexFile}) {
    if (fs::exists(fs::path(path) / name, ignored)) return fs::path(path) / name;
  }
  fail<IoError>("checkpoint: {} holds neither {} nor {}", path, kWeightsFile, kWeightsIndexFile);
}

Tensors read_shards(const std::string& index) {
  std::map<std::string, Tensors> shards;
  Tensors tensors;
  for (const auto& [name, shard] : read_shard_index(index)) {
    const std::string path = fs::path(index).parent_path() / shard;
    if (!shards.contains(shard)) shards[shard] = read_safetensors(path);
    auto tensor = shards[shard].extract(name);
    HEDDLE_REQUIRE(tensor, "{}: there is no tensor {}, though the index lists it", path,
                   quote(name));
    tensors.insert(std::move(tensor));
  }
  return tensors;
}

}  // namespace

Checkpoint Checkpoint::open(const std::string& path) {
  Checkpoint checkpoint;
  const std::string& file = checkpoint.path_ = find_weights(path);
  checkpoint.tensors_ = file.ends_with(".json") ? read_shards(file) : read_safetensors(file);
  return checkpoint;
}

std::vector<std::string> Checkpoint::names() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size());
  for (const auto& [name, tensor] : tensors_) names.push_back(name);
  return names;
}

const StoredTensor& Checkpoint::at(const std::string& name) const {
  const auto found = tensors_.find(name);
  HEDDLE_REQUIRE(found != tensors_.end(), "{}: there is no tensor {}", path_, quote(name));
  return found->second;
}

}  // namespace heddle::io
