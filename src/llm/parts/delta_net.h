// Qwen3.5's linear attention: a short convolution, the gated delta rule and a gated norm.
#pragma once

#include <heddle/nn.h>

#include "llm/batch.h"
#include "llm/config.h"

namespace heddle::llm {

struct DeltaSettings {
  explicit DeltaSettings(const Config& config);

  /// The queries, the keys and the values side by side.
  std::int64_t channels() const { return 2 * key_heads * key_size + heads * value_size; }
  /// What one layer keeps for a sequence: the convolution's last inputs, and the heads' states.
  std::array<Shape, 2> states() const {
    return {Shape{taps - 1, channels()}, Shape{heads, key_size, value_size}};
  }

  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t key_size;
  std::int64_t value_size;
  std::int64_t taps;
  /// Whether the output layer takes each key head's first value head, then each one's second and so
  /// on. A GGUF file has its columns so, in blocks that cannot be reordered.
  bool deals_output;
  static constexpr const char* kDealtOutputKey = "heddle_dealt_value_heads";
};

class DeltaNet : public nn::Module {
 public:
  /// Its two states are the cache's from `first_state` on.
  DeltaNet(const DeltaSettings& settings, std::int64_t width, float epsilon,
           std::int64_t first_state, const nn::ModuleOptions& options);

  /// `mix(norm(x))` plus any residual, for a fusion that has only that norm.
  Tensor forward(const Tensor& x, const LinearFusion& norm, const Batch& batch,
                 const Tensor& residual) const;

  const DeltaSettings& settings() const { return s_; }
  const nn::Linear& output() const { return *output_; }

 private:
  Tensor convolve(const Tensor& x, const Batch& batch) const;
  Tensor recur(const Tensor& mixed, const Tensor& gates, const Batch& batch) const;
  Tensor normalize_and_gate(const Tensor& y, const Tensor& gate) const;

  DeltaSettings s_;
  std::int64_t first_state_;
  std::shared_ptr<nn::Module> convolution_;
  std::shared_ptr<nn::RMSNorm> norm_;
  std::shared_ptr<nn::Linear> output_;
  nn::PackedLinear input_;
};

}  // namespace heddle::llm
