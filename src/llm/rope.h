#pragma once

#include <vector>

#include "llm/config.h"

namespace heddle::llm {

/// RoPE as a model's `config.json` has it, in its old form or its new one.
struct Rope {
  /// `is_multimodal` admits Qwen3.5's further settings, among them turning only part of a head.
  Rope(const Config& config, std::int64_t head_size, bool is_multimodal = false);
  /// For `size` channels that turn, scaled as `rope` says.
  Rope(const Config& config, const Config& rope, std::int64_t size, double theta);

  /// The object that holds its settings.
  static Config settings(const Config& config);

  /// One for each pair of elements that turns.
  std::vector<float> frequencies;
  /// For multimodal RoPE: which of a token's three places each of those pairs turns by.
  std::vector<std::int32_t> axes;
  /// Scales the cosines and the sines.
  float gain = 1;
  /// `max_position_embeddings`, or as far as YaRN reaches if that is more.
  std::int64_t context_length;

 private:
  void find_frequencies(const Config& config, const Config& rope, std::int64_t size, float theta);
};

}  // namespace heddle::llm
