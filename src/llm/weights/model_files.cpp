#include "llm/weights/model_files.h"

#include <heddle/io.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/fail.h"
#include "io/json.h"
#include "llm/weights/fill.h"
#include "nn/stored.h"

namespace heddle::llm {
namespace {

Config read_generation(const std::string& folder) {
  const std::string path = folder + "/generation_config.json";
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) ? Config::read(path) : Config::empty(path);
}

std::optional<GgufModel> open_if_gguf(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored) ? std::nullopt
                                                      : std::optional(GgufModel(path));
}

void divide_frequencies(const nn::Module& model, const io::StoredTensor& stored) {
  for (const auto& [name, frequencies] : model.named_buffers()) {
    if (!name.ends_with(".inv_freq")) continue;
    HEDDLE_REQUIRE(stored.shape == frequencies.shape(), "{} has the shape {}, and must have {}",
                   kGgufRopeDivisors, to_string(stored.shape), to_string(frequencies.shape()));
    const Tensor divisors = empty_like(frequencies);
    nn::copy_stored(divisors, stored);
    HEDDLE_REQUIRE(all(divisors > 0).item<bool>(), "{} must be above 0", kGgufRopeDivisors);
    frequencies.div_(divisors);
  }
}

}  // namespace

bool is_model_dtype(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16;
}

ModelFiles::ModelFiles(const std::string& model)
    : path_(io::resolve_model(model)),
      gguf_(open_if_gguf(path_)),
      config_(gguf_ ? gguf_->config() : Config::read(path_ + "/config.json")),
      generation_(gguf_ ? gguf_->generation() : read_generation(path_)) {}

const StoredWeights& ModelFiles::stored() const {
  if (!stored_) stored_ = gguf_ ? gguf_->weights(config_) : folder_weights(path_, config_);
  return *stored_;
}

StoredWeights ModelFiles::weights(const WeightNames& names) const {
  StoredWeights all;
  for (const auto& [name, weight] : stored()) {
    // Older checkpoints store RoPE's frequencies.
    if (!name.ends_with(".inv_freq"))
      all.emplace(names.rename != nullptr ? names.rename(name) : name, weight);
  }
  all.erase("");
  return all;
}

DType ModelFiles::stored_dtype() const {
  // That of the largest tensor, as norms are sometimes kept wider than the rest.
  const StoredWeight* largest = nullptr;
  for (const auto& [name, weight] : stored()) {
    // A quantised file does not say what it was made from, and f16 may have too little range.
    if (weight.quantized && gguf_) return DType::bf16;
    if (!weight.quantized && !weight.is_out_by_in &&
        (!largest || element_count(weight.shape) > element_count(largest->shape)))
      largest = &weight;
  }
  return largest != nullptr && is_model_dtype(largest->dtype) ? largest->dtype : DType::f32;
}

bool ModelFiles::is_tied(const WeightNames& names) const {
  const char* key = "tie_word_embeddings";
  if (!config_.flag(key, config_.child("text_config").flag(key, names.tied_by_default)))
    return false;
  // As in transformers, a stored output layer that differs from the embeddings undoes the tie.
  const StoredWeights all = weights(names);
  const auto head = all.find(kHeadName);
  const auto table = all.find(std::string(names.embedding));
  if (head == all.end() || table == all.end()) return true;
  if (head->second.quantized || table->second.quantized) return false;
  const io::StoredTensor a = head->second.read();
  const io::StoredTensor b = table->second.read();
  return a.bytes.size() == b.bytes.size() &&
         std::memcmp(a.bytes.data(), b.bytes.data(), a.bytes.size()) == 0;
}

std::int64_t ModelFiles::weight_bytes(StoredWeights all, const WeightNames& names,
                                      DType dtype) const {
  if (all.contains(std::string(names.embedding)) && is_tied(names)) all.erase(kHeadName);
  std::int64_t bytes = 0;
  for (const auto& [name, weight] : all) {
    if (name.starts_with(names.body) || name == kHeadName)
      bytes +=
          weight.quantized ? weight.quantized->bytes : element_count(weight.shape) * size_of(dtype);
  }
  return bytes;
}

void ModelFiles::check(nn::Module& model, const WeightNames& names) const {
  const StoredWeights all = weights(names);
  io::reading(path_, [&] { check_weights_fit(model, all, names.body); });
}

void ModelFiles::load_into(nn::Module& model, const StoredWeights& all,
                           const WeightNames& names) const {
  io::reading(path_, [&] {
    if (const auto divisors = gguf_ ? gguf_->rope_divisors() : std::nullopt)
      divide_frequencies(model, *divisors);
    fill_model(model, all, names.body);
  });
}

}  // namespace heddle::llm
