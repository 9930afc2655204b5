#include <heddle/io/checkpoint.h>

#include <algorithm>
#include <filesystem>

#include "base/one_of.h"
#include "io/formats/detect.h"
#include "io/json.h"
#include "io/quote.h"
#include "io/shards.h"

namespace heddle::io {
namespace {

namespace fs = std::filesystem;

std::string find_weights(const std::string& path) {
  static constexpr const char* kNames[] = {kWeightsFile, kWeightsIndexFile, "pytorch_model.bin",
                                           "pytorch_model.bin.index.json"};
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return path;
  for (const char* name : kNames) {
    if (fs::exists(fs::path(path) / name, ignored)) return fs::path(path) / name;
  }
  fail<IoError>("checkpoint: {} holds no {}", path, one_of(kNames));
}

/// Other libraries take any byte but 0 as true, and kernels here take only 1.
Bytes as_booleans(const Bytes& bytes) {
  if (std::ranges::all_of(bytes.view, [](unsigned char c) { return c <= 1; })) return bytes;
  return Bytes::make(bytes.size(), [&](char* out) {
    std::ranges::transform(bytes.view, out, [](char c) { return c != 0; });
  });
}

StoredTensor as_stored(DType dtype, const Shape& shape, const Bytes& bytes) {
  return {dtype, shape, std::as_bytes(std::span(bytes.view)), bytes.owner};
}

}  // namespace

struct Checkpoint::State {
  const Entry& entry(const std::string& name) const {
    const auto found = contents.tensors.find(name);
    HEDDLE_REQUIRE(found != contents.tensors.end(), "{}: there is no tensor {}", path, quote(name));
    return found->second;
  }

  std::string path;
  Contents contents;
};

Checkpoint Checkpoint::open(const std::string& path) {
  const std::string found = find_weights(path);
  const Bytes file = map_file(found);
  return Checkpoint(std::make_shared<const State>(
      State{found, is_json(file.view) ? read_shards(found) : read_contents(file, found)}));
}

std::vector<std::string> Checkpoint::names() const {
  std::vector<std::string> names;
  names.reserve(state_->contents.tensors.size());
  for (const auto& [name, entry] : state_->contents.tensors) names.push_back(name);
  return names;
}

bool Checkpoint::contains(const std::string& name) const {
  return state_->contents.tensors.contains(name);
}

const TensorInfo& Checkpoint::info(const std::string& name) const {
  return state_->entry(name).info;
}

const Metadata& Checkpoint::metadata() const { return state_->contents.metadata; }

StoredTensor Checkpoint::at(const std::string& name) const {
  const Entry& entry = state_->entry(name);
  const TensorInfo& info = entry.info;
  return reading(fmt::format("{}: tensor {}", entry.path, quote(name)), [&] {
    if (!info.readable)
      fail<UnsupportedError>("the type {} is not supported", quote(info.stored_type));
    const Bytes bytes = entry.decode();
    return as_stored(info.dtype, info.shape,
                     info.dtype == DType::boolean ? as_booleans(bytes) : bytes);
  });
}

Tensor Checkpoint::load(const std::string& name, const TensorOptions& options) const {
  const StoredTensor stored = at(name);
  return from_host(stored.bytes.data(), stored.dtype, stored.shape, options);
}

StoredTensor Checkpoint::blocks(const std::string& name) const {
  const Entry& entry = state_->entry(name);
  HEDDLE_REQUIRE(entry.blocks, "{}: tensor {} is {}, which is not quantized", entry.path,
                 quote(name), quote(entry.info.stored_type));
  return as_stored(DType::u8, entry.blocks->shape, entry.blocks->bytes);
}

NamedTensors load(const std::string& path, const TensorOptions& options) {
  const Checkpoint checkpoint = Checkpoint::open(path);
  NamedTensors tensors;
  const TensorOptions for_others{.device = options.device};
  for (const std::string& name : checkpoint.names()) {
    const bool has_floats = is_floating(checkpoint.info(name).dtype);
    tensors.emplace_back(name, checkpoint.load(name, has_floats ? options : for_others));
  }
  return tensors;
}

}  // namespace heddle::io
