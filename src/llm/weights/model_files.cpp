#include "llm/weights/model_files.h"

#include <heddle/io.h>

#include <cstring>
#include <filesystem>
#include <map>
#include <set>

#include "base/fail.h"
#include "io/quote.h"
#include "nn/stored.h"
#include "nn/ties.h"

namespace heddle::llm {
namespace {

constexpr const char* kHeadName = "lm_head.weight";

Config read_generation(const std::string& folder) {
  const std::string path = folder + "/generation_config.json";
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) ? Config::read(path) : Config::empty(path);
}

std::string own_name(const WeightNames& names, const std::string& stored) {
  // Older checkpoints store RoPE's frequencies.
  if (stored.ends_with(".inv_freq")) return "";
  return names.rename != nullptr ? names.rename(stored) : stored;
}

/// From the model's names to the checkpoint's.
std::map<std::string, std::string> stored_names(const io::Checkpoint& checkpoint,
                                                const WeightNames& names) {
  std::map<std::string, std::string> all;
  for (const std::string& stored : checkpoint.names()) all.emplace(own_name(names, stored), stored);
  all.erase("");
  return all;
}

/// The tensors to fill, under the checkpoint's names. `nn::MoE` holds a layer's experts in two
/// tensors, where most checkpoints have three for each expert.
NamedTensors targets_of(const nn::Module& model,
                        const std::map<std::string, std::string>& stored_as) {
  NamedTensors targets;
  for (const auto& [name, tensor] : model.state_dict()) {
    const bool is_pair = name.ends_with(".experts.gate_up_proj");
    if (stored_as.contains(name) || !(is_pair || name.ends_with(".experts.down_proj"))) {
      targets.emplace_back(name, tensor);
      continue;
    }
    const std::string owner = name.substr(0, name.rfind('.'));
    for (std::int64_t i = 0; i < tensor.size(0); ++i) {
      const std::vector<Tensor> parts = tensor[i].chunk(is_pair ? 2 : 1);
      targets.emplace_back(fmt::format("{}.{}.{}_proj.weight", owner, i, is_pair ? "gate" : "down"),
                           parts[0]);
      if (is_pair) targets.emplace_back(fmt::format("{}.{}.up_proj.weight", owner, i), parts[1]);
    }
  }
  return targets;
}

void check_stored(const std::string& name, const io::TensorInfo& stored, const Tensor& tensor) {
  if (!is_model_dtype(stored.dtype) && stored.dtype != DType::f64) {
    fail<UnsupportedError>("the weight {} is {}, and quantized weights are not supported",
                           io::quote(name), stored.dtype);
  }
  HEDDLE_REQUIRE(stored.shape == tensor.shape(),
                 "the weight {} has the shape {}, but config.json implies {}", io::quote(name),
                 heddle::to_string(stored.shape), heddle::to_string(tensor.shape()));
}

void fill(const nn::Module& model, const io::Checkpoint& checkpoint, const WeightNames& names) {
  auto stored_as = stored_names(checkpoint, names);
  const NamedTensors targets = targets_of(model, stored_as);
  // One name is enough for a tied tensor.
  std::set<nn::Elements> found;
  NamedTensors copies;
  for (const auto& [name, tensor] : targets) {
    const auto stored = stored_as.extract(name);
    if (!stored) continue;
    check_stored(name, checkpoint.info(stored.mapped()), tensor);
    if (found.insert(nn::elements_of(tensor)).second) copies.emplace_back(stored.mapped(), tensor);
  }
  for (const auto& [name, tensor] : targets) {
    HEDDLE_REQUIRE(found.contains(nn::elements_of(tensor)), "the weight {} is missing",
                   io::quote(name));
  }
  for (const auto& [name, stored] : stored_as) {
    HEDDLE_REQUIRE(!name.starts_with(names.body),
                   "the weight {} has no place in the model that config.json describes",
                   io::quote(stored));
  }
  for (const auto& [stored, tensor] : copies) nn::copy_stored(tensor, checkpoint.at(stored));
}

}  // namespace

bool is_model_dtype(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16;
}

ModelFiles::ModelFiles(const std::string& model)
    : path_(io::resolve_model(model)),
      config_(Config::read(path_ + "/config.json")),
      generation_(read_generation(path_)) {}

const io::Checkpoint& ModelFiles::checkpoint() const {
  if (config_.has("quantization_config")) {
    config_.refuse("quantization",
                   config_.child("quantization_config").text("quant_method", "quantization_config"),
                   "only f32, f16 and bf16 weights");
  }
  if (!checkpoint_) checkpoint_ = io::Checkpoint::open(path_);
  return *checkpoint_;
}

DType ModelFiles::stored_dtype() const {
  // That of the largest tensor, as norms are sometimes kept wider than the rest.
  io::TensorInfo largest{.shape = {0}};
  for (const std::string& name : checkpoint().names()) {
    const io::TensorInfo& own = checkpoint().info(name);
    if (element_count(own.shape) > element_count(largest.shape)) largest = own;
  }
  return is_model_dtype(largest.dtype) ? largest.dtype : DType::f32;
}

bool ModelFiles::is_tied(const WeightNames& names) const {
  const char* key = "tie_word_embeddings";
  if (!config_.flag(key, config_.child("text_config").flag(key, names.tied_by_default)))
    return false;
  // As in transformers, a stored output layer that differs from the embeddings undoes the tie.
  const auto stored_as = stored_names(checkpoint(), names);
  const auto head = stored_as.find(kHeadName);
  const auto table = stored_as.find(std::string(names.embedding));
  if (head == stored_as.end() || table == stored_as.end()) return true;
  const io::StoredTensor a = checkpoint().at(head->second);
  const io::StoredTensor b = checkpoint().at(table->second);
  return a.bytes.size() == b.bytes.size() &&
         std::memcmp(a.bytes.data(), b.bytes.data(), a.bytes.size()) == 0;
}

std::int64_t ModelFiles::weight_bytes(const WeightNames& names, DType dtype) const {
  auto stored_as = stored_names(checkpoint(), names);
  if (stored_as.contains(std::string(names.embedding)) && is_tied(names))
    stored_as.erase(kHeadName);
  std::int64_t bytes = 0;
  for (const auto& [name, stored] : stored_as) {
    if (name.starts_with(names.body) || name == kHeadName)
      bytes += element_count(checkpoint().info(stored).shape) * size_of(dtype);
  }
  return bytes;
}

void ModelFiles::load_into(nn::Module& model, const WeightNames& names) const {
  const io::Checkpoint& stored = checkpoint();
  try {
    fill(model, stored, names);
  } catch (const ValueError& error) {
    fail("{}: {}", path_, error.what());
  }
}

}  // namespace heddle::llm
