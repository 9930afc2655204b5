#pragma once

#include <optional>
#include <string>

#include <heddle/io/checkpoint.h>
#include <heddle/nn/module.h>

#include "llm/config.h"

namespace heddle::llm {

/// How a family's checkpoints name their tensors.
struct WeightNames {
  std::string_view embedding = "model.embed_tokens.weight";
  /// A stored name that starts so must have a place in the model. Others may be further heads.
  std::string_view body = "model.";
  /// The model's name for a stored one, or an empty one to pass it over. Null keeps them all.
  std::string (*rename)(const std::string& stored) = nullptr;
  bool tied_by_default = false;
};

/// A model as it is stored: its settings and its weights.
class ModelFiles {
 public:
  /// Takes a hub name or a folder. The weights' files are opened when they are first needed.
  explicit ModelFiles(const std::string& model);

  /// The local folder.
  const std::string& path() const { return path_; }
  const Config& config() const { return config_; }
  /// `generation_config.json`, or an empty object.
  const Config& generation() const { return generation_; }

  /// The dtype to compute in, where none is asked for.
  DType stored_dtype() const;
  /// Whether the output layer is the embedding table.
  bool is_tied(const WeightNames& names) const;
  /// What the weights take on a device.
  std::int64_t weight_bytes(const WeightNames& names, DType dtype) const;
  /// Fills every tensor of the model.
  void load_into(nn::Module& model, const WeightNames& names) const;

 private:
  const io::Checkpoint& checkpoint() const;

  std::string path_;
  Config config_;
  Config generation_;
  mutable std::optional<io::Checkpoint> checkpoint_;
};

bool is_model_dtype(DType dtype);

}  // namespace heddle::llm
