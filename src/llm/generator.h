#pragma once

#include <heddle/llm/model.h>

#include "llm/kv_cache.h"

namespace heddle::llm {

/// The longest piece of a prompt that is read at once: enough rows for a matrix product to run near
/// its peak, with activations that stay small.
inline constexpr std::int64_t kChunkTokens = 512;

/// Generates one sequence at a time. All that changes from step to step lives on the device, so a
/// step is one captured graph, and the next one can be queued before its token is known.
class Generator {
 public:
  explicit Generator(const Model& model);

  /// False once one of the model's tensors has been replaced, which a captured step would miss.
  bool has_current_weights() const;

  /// The caller has checked the prompt and the options.
  Generation run(const std::vector<std::int32_t>& prompt, const GenerateOptions& options);

 private:
  void start(std::int64_t prompt_length, std::int64_t most_tokens, const GenerateOptions& options);
  void capture_step();
  void prefill(const std::vector<std::int32_t>& prompt);
  /// Samples from the last token's `hidden` [1, width], and moves on to the next position.
  void choose_token(const Tensor& hidden) const;
  /// Queues the step that reads the token at `position`, with room for no more than `end`
  /// positions.
  void decode(std::int64_t position, std::int64_t end);
  /// The token that follows `position`, without waiting for any step after the event.
  std::int32_t read_token(std::int64_t position, const Event& chosen) const;

  const Model& model_;
  NamedTensors weights_;
  Stream stream_;
  Stream reader_;
  KvCache cache_;
  std::optional<Graph> step_;

  // One element each.
  Tensor token_;
  Tensor sequence_;
  Tensor position_;
  Tensor temperature_;
  Tensor seed_;
  /// A ring of the latest tokens, by the position that chose them.
  Buffer<std::int32_t> recent_;
};

}  // namespace heddle::llm
