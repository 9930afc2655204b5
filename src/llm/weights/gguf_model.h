// A GGUF file as a model's folder would have it: transformers' settings, and its names for weights.
#pragma once

#include "llm/weights/gguf_settings.h"
#include "llm/weights/stored_weight.h"

namespace heddle::llm {

class GgufModel {
 public:
  /// Takes a file, or the first of several.
  explicit GgufModel(std::string path);

  Config config() const { return gguf_config(keys_, file_of_); }
  Config generation() const { return gguf_generation(keys_, first_); }
  /// Throws `UnsupportedError` for a tensor of an unknown name, or of a type that cannot be read.
  StoredWeights weights(const Config& config) const;
  /// See `kGgufRopeDivisors`.
  std::optional<io::StoredTensor> rope_divisors() const;

 private:
  void open_other_parts();

  std::string path_;
  io::Checkpoint first_;
  Config keys_;
  /// For each tensor.
  std::map<std::string, io::Checkpoint> file_of_;
};

}  // namespace heddle::llm
