// A GGUF file as a model's folder would have it: transformers' settings, and its names for weights.
#pragma once

#include "llm/weights/gguf_names.h"
#include "llm/weights/stored_weight.h"

namespace heddle::llm {

class GgufModel {
 public:
  /// Takes a file, or the first of several. Throws `UnsupportedError` for an architecture that is
  /// unknown.
  explicit GgufModel(std::string path);

  /// Throws `UnsupportedError` for a key of the architecture's that it does not know.
  Config config() const;
  Config generation() const;
  /// Throws `UnsupportedError` for a tensor of an unknown name, or of a type that cannot be read.
  StoredWeights weights(const Config& config) const;
  /// See `kGgufRopeDivisors`.
  std::optional<io::StoredTensor> rope_divisors() const;

 private:
  void open_other_parts();
  bool has_tensor(const std::string& name) const { return file_of_.contains(name); }

  std::string path_;
  io::Checkpoint first_;
  /// The metadata, but for the tokenizer's lists.
  Config keys_;
  const GgufArchitecture& architecture_;
  /// For each tensor.
  std::map<std::string, io::Checkpoint> file_of_;
};

}  // namespace heddle::llm
