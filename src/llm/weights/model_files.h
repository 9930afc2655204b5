#pragma once

#include <optional>
#include <string>

#include <heddle/nn/module.h>

#include "llm/weights/gguf_model.h"

namespace heddle::llm {

constexpr const char* kHeadName = "lm_head.weight";

/// How a family's checkpoints name their tensors.
struct WeightNames {
  std::string_view embedding = "model.embed_tokens.weight";
  /// A stored name that starts so must have a place in the model. Others may be further heads.
  std::string_view body = "model.";
  /// The model's name for a stored one, or an empty one to pass it over. Null keeps them all.
  std::string (*rename)(const std::string& stored) = nullptr;
  bool tied_by_default = false;
  /// The name to save a weight under. Null keeps them all.
  std::string (*stored_name)(const std::string& name) = nullptr;
};

/// A model as it is stored: its settings and its weights.
class ModelFiles {
 public:
  /// Takes a hub name, a folder or a GGUF file. A folder's weights are opened when first needed.
  explicit ModelFiles(const std::string& model);

  /// The local folder or file.
  const std::string& path() const { return path_; }
  bool is_gguf() const { return gguf_.has_value(); }
  const Config& config() const { return config_; }
  /// `generation_config.json`, or an empty object.
  const Config& generation() const { return generation_; }

  /// The dtype to compute in, where none is asked for.
  DType stored_dtype() const;
  /// Whether the output layer is the embedding table.
  bool is_tied(const WeightNames& names) const;
  /// Under the model's names.
  StoredWeights weights(const WeightNames& names) const;
  /// What those take on a device, as they are or once they are quantised.
  std::int64_t weight_bytes(StoredWeights all, const WeightNames& names, DType dtype) const;
  /// Throws what `load_into` would for a name, a shape or a type, and reads no weight.
  void check(nn::Module& model, const WeightNames& names) const;
  /// Fills every tensor of the model.
  void load_into(nn::Module& model, const StoredWeights& all, const WeightNames& names) const;

 private:
  const StoredWeights& stored() const;

  std::string path_;
  std::optional<GgufModel> gguf_;
  Config config_;
  Config generation_;
  mutable std::optional<StoredWeights> stored_;
};

bool is_model_dtype(DType dtype);
inline bool is_weight_dtype(DType dtype) { return is_model_dtype(dtype) || dtype == DType::f64; }

}  // namespace heddle::llm
