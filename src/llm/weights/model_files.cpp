#include "llm/weights/model_files.h"

#include <heddle/io.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/fail.h"
#include "io/quote.h"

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

void fill(nn::Module& model, const io::Checkpoint& checkpoint, const WeightNames& names) {
  const auto stored_as = stored_names(checkpoint, names);
  for (const auto& [name, tensor] : model.state_dict()) {
    if (!stored_as.contains(name)) continue;
    const io::TensorInfo& stored = checkpoint.info(stored_as.at(name));
    if (!is_model_dtype(stored.dtype) && stored.dtype != DType::f64) {
      fail<UnsupportedError>("the weight {} is {}, and quantized weights are not supported",
                             io::quote(name), stored.dtype);
    }
    HEDDLE_REQUIRE(stored.shape == tensor.shape(),
                   "the weight {} has the shape {}, but config.json implies {}", io::quote(name),
                   heddle::to_string(stored.shape), heddle::to_string(tensor.shape()));
  }
  const auto rename = [&](const std::string& stored) { return own_name(names, stored); };
  const auto counts = [&](const std::string& stored) { return !rename(stored).empty(); };
  const nn::LoadReport report =
      model.load_state_dict(checkpoint, {.strict = false, .filter = counts, .rename = rename});
  HEDDLE_REQUIRE(report.missing_keys.empty(), "the weight {} is missing",
                 io::quote(report.missing_keys[0]));
  for (const std::string& name : report.unexpected_keys) {
    HEDDLE_REQUIRE(!name.starts_with(names.body),
                   "the weight {} has no place in the model that config.json describes",
                   io::quote(name));
  }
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
  return std::ranges::equal(checkpoint().at(head->second).bytes,
                            checkpoint().at(table->second).bytes);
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
