// The stack that Llama and its kin share: RMS norms, RoPE, grouped-query attention and SwiGLU.
#pragma once

#include <heddle/nn.h>

#include "llm/families/family.h"
#include "llm/parts/attention.h"
#include "llm/rope.h"

namespace heddle::llm {

/// The second half of a layer.
class FeedForward : public nn::Module {
 public:
  /// `x + mlp(norm(x))`.
  virtual Tensor forward(const Tensor& x, const nn::RMSNorm& norm) const = 0;
};

class SwigluMlp : public FeedForward {
 public:
  SwigluMlp(std::int64_t width, std::int64_t inner_width, bool bias,
            const nn::ModuleOptions& options);
  Tensor forward(const Tensor& x, const nn::RMSNorm& norm) const override {
    return after(x, norm.before(), x);
  }
  /// The same for a fusion that has only a norm, and any residual.
  Tensor after(const Tensor& x, LinearFusion norm, const Tensor& residual) const;

 private:
  nn::PackedLinear gate_up_;
  std::shared_ptr<nn::Linear> down_;
};

class RotaryEmbedding : public nn::Module {
 public:
  RotaryEmbedding(const Rope& rope, const Device& device);
  /// As `rotary_angles` gives them.
  Tensor angles(const Batch& batch) const;

 private:
  float gain_;
};

struct DecoderSettings {
  /// Reads what these families spell alike. `usual_head_size` is for a file without `head_dim`.
  explicit DecoderSettings(const Config& config, std::optional<std::int64_t> usual_head_size = {},
                           bool is_multimodal = false);

  Geometry geometry() const;

  std::int64_t vocabulary_size;
  std::int64_t layers;
  std::int64_t width;
  std::int64_t inner_width;
  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t head_size;
  float epsilon;
  Rope rope;

  // A family sets the rest.

  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  /// Whether each query and key has an RMS norm before RoPE.
  bool head_norms = false;
  /// For each layer: how many positions a query sees, if not all.
  std::vector<std::optional<std::int64_t>> windows;
  /// Gives a layer something else than a `SwigluMlp`, or null.
  std::function<std::shared_ptr<FeedForward>(std::int64_t layer, const nn::ModuleOptions&)>
      make_feed_forward;
  /// The most columns that a token has in that.
  std::int64_t feed_forward_columns = 0;
};

class DecoderAttention : public nn::Module {
 public:
  /// It takes that layer's window, and that one of the cache's.
  DecoderAttention(const DecoderSettings& s, std::int64_t layer, const nn::ModuleOptions& options);

  /// `attention(norm(x))`, plus any residual.
  Tensor forward(const Tensor& x, const nn::RMSNorm& norm, const Batch& batch, const Tensor& angles,
                 const Tensor& residual) const {
    return output_->forward(mix(x, norm, batch, angles).flatten(1), {.residual = residual});
  }

 private:
  Tensor mix(const Tensor& x, const nn::RMSNorm& norm, const Batch& batch,
             const Tensor& angles) const;

  SelfAttention attend_;
  float epsilon_;
  nn::PackedLinear qkv_;
  std::shared_ptr<nn::Linear> output_;
  std::shared_ptr<nn::RMSNorm> query_norm_;
  std::shared_ptr<nn::RMSNorm> key_norm_;
};

/// `sliding_window`, which is 4,096 where the file does not mention it.
std::optional<std::int64_t> sliding_window(const Config& config);

/// For each layer, whether `layer_types` names that type in place of "full_attention". It is empty
/// where the file has no such list.
std::vector<bool> layer_types(const Config& config, std::int64_t layers, const std::string& other);

std::shared_ptr<Model> make_decoder(const Blueprint& blueprint, const DecoderSettings& settings);

/// A family that differs from the others only in its settings.
template <DecoderSettings (*read)(const Config&)>
constexpr Family decoder_family(std::string_view model_type, std::string_view architecture) {
  return {model_type, architecture,
          [](const ModelFiles& files) { return read(files.config()).geometry(); },
          [](const Blueprint& own) { return make_decoder(own, read(own.config)); }};
}

}  // namespace heddle::llm
