// In decoding, a layer is five launches, or six with norms on its heads.
#include "llm/parts/decoder.h"

#include "base/fail.h"
#include "nn/lora.h"
#include "nn/quantized.h"

namespace heddle::llm {
namespace {

using std::make_shared;

std::shared_ptr<FeedForward> feed_forward_of(const DecoderSettings& s, std::int64_t layer,
                                             const nn::ModuleOptions& options) {
  auto own = s.make_feed_forward ? s.make_feed_forward(layer, options) : nullptr;
  return own ? own : make_shared<SwigluMlp>(s.width, s.inner_width, s.mlp_bias, options);
}

class DecoderLayer : public nn::Module {
 public:
  DecoderLayer(const DecoderSettings& s, std::int64_t layer, const nn::ModuleOptions& options)
      : attention_(register_module("self_attn", make_shared<DecoderAttention>(s, layer, options))),
        mlp_(register_module("mlp", feed_forward_of(s, layer, options))),
        attention_norm_(
            register_module("input_layernorm", nn::RMSNorm(s.width, s.epsilon, options))),
        mlp_norm_(register_module("post_attention_layernorm",
                                  nn::RMSNorm(s.width, s.epsilon, options))) {}

  Tensor forward(const Tensor& x, const Batch& batch, const Tensor& angles) const {
    return mlp_->forward(attention_->forward(x, *attention_norm_, batch, angles, x), *mlp_norm_);
  }

 private:
  std::shared_ptr<DecoderAttention> attention_;
  std::shared_ptr<FeedForward> mlp_;
  std::shared_ptr<nn::RMSNorm> attention_norm_;
  std::shared_ptr<nn::RMSNorm> mlp_norm_;
};

class DecoderModel : public CausalModel {
 public:
  DecoderModel(const Blueprint& blueprint, const DecoderSettings& s) : CausalModel(blueprint) {
    const nn::ModuleOptions options = blueprint.options();
    const auto body = register_module("model", nn::Module());
    embedding_ =
        body->register_module("embed_tokens", nn::Embedding(s.vocabulary_size, s.width, options));
    layers_ = body->register_module("layers", make_shared<nn::ModuleList<DecoderLayer>>());
    for (std::int64_t i = 0; i < s.layers; ++i)
      layers_->append(make_shared<DecoderLayer>(s, i, options));
    norm_ = body->register_module("norm", nn::RMSNorm(s.width, s.epsilon, options));
    rotary_ = body->register_module("rotary_emb", RotaryEmbedding(s.rope, device()));
    head_ = register_module("lm_head", blueprint.make_head(*embedding_));
  }

  Tensor hidden_states(const Batch& batch) const override {
    const Tensor angles = rotary_->angles(batch);
    Tensor x = nn::embed_tokens(batch.ids, *embedding_);
    for (std::size_t i = 0; i < layers_->size(); ++i) {
      x = batch.run_layer(x, [layer = (*layers_)[i], angles](const Tensor& y, const Batch& own) {
        return layer->forward(y, own, angles);
      });
    }
    return x;
  }

  Head prepare_head(const Tensor& hidden) const override {
    return {*head_, hidden, norm_->before()};
  }

 private:
  std::shared_ptr<nn::Embedding> embedding_;
  std::shared_ptr<nn::ModuleList<DecoderLayer>> layers_;
  std::shared_ptr<nn::RMSNorm> norm_;
  std::shared_ptr<RotaryEmbedding> rotary_;
  std::shared_ptr<nn::Linear> head_;
};

}  // namespace

DecoderAttention::DecoderAttention(const DecoderSettings& s, std::int64_t layer,
                                   const nn::ModuleOptions& options)
    : attend_{layer, s.heads, s.key_heads, s.head_size, s.windows.at(layer)},
      epsilon_(s.epsilon),
      qkv_(*this, s.width,
           {{"q_proj", s.heads * s.head_size},
            {"k_proj", s.key_heads * s.head_size},
            {"v_proj", s.key_heads * s.head_size}},
           s.qkv_bias, options),
      output_(register_module("o_proj",
                              nn::Linear(s.heads * s.head_size, s.width, s.output_bias, options))) {
  if (!s.head_norms) return;
  query_norm_ = register_module("q_norm", nn::RMSNorm(s.head_size, s.epsilon, options));
  key_norm_ = register_module("k_norm", nn::RMSNorm(s.head_size, s.epsilon, options));
}

Tensor DecoderAttention::mix(const Tensor& x, const nn::RMSNorm& norm, const Batch& batch,
                             const Tensor& angles) const {
  const auto project = [&](const LinearHeads& heads) {
    return qkv_.forward(x, norm.before({.heads = heads}));
  };
  if (!query_norm_) return attend_.after(project, batch, angles);
  const auto parts = project({})
                         .unflatten(1, {-1, attend_.head_size})
                         .split_with_sizes({attend_.heads, 2 * attend_.key_heads}, 1);
  return attend_(batch, parts[0], parts[1], angles,
                 {query_norm_->weight(), key_norm_->weight(), epsilon_});
}

SwigluMlp::SwigluMlp(std::int64_t width, std::int64_t inner_width, bool bias,
                     const nn::ModuleOptions& options)
    : gate_up_(*this, width, {{"gate_proj", inner_width}, {"up_proj", inner_width}}, bias, options),
      down_(register_module("down_proj", nn::Linear(inner_width, width, bias, options))) {}

Tensor SwigluMlp::after(const Tensor& x, LinearFusion norm, const Tensor& residual) const {
  norm.swiglu = true;
  return nn::swiglu_mlp(gate_up_, *down_, x, norm, residual);
}

RotaryEmbedding::RotaryEmbedding(const Rope& rope, const Device& device) : gain_(rope.gain) {
  register_buffer("inv_freq", tensor(rope.frequencies, {.device = device}), false);
  register_buffer("axes", rope.axes.empty() ? Tensor() : tensor(rope.axes, {.device = device}),
                  false);
}

Tensor RotaryEmbedding::angles(const Batch& batch) const {
  const Tensor& axes = get_tensor("axes");
  Tensor angles =
      rotary_angles(axes.defined() ? batch.places : batch.positions, get_tensor("inv_freq"));
  if (axes.defined()) {
    const auto by_axis = angles.unflatten(2, {2, -1}).unbind(1);
    angles = where(axes == 0, by_axis[0], where(axes == 1, by_axis[1], by_axis[2])).flatten(1);
  }
  return gain_ == 1 ? angles : angles * gain_;
}

DecoderSettings::DecoderSettings(const Config& config, std::optional<std::int64_t> usual_head_size,
                                 bool is_multimodal)
    : vocabulary_size(config.size("vocab_size")),
      layers(config.size("num_hidden_layers", {}, 1024)),
      width(config.size("hidden_size")),
      inner_width(config.size("intermediate_size")),
      heads(config.size("num_attention_heads", {}, 1024)),
      key_heads(config.size("num_key_value_heads", heads)),
      head_size(config.size("head_dim", usual_head_size.value_or(width / heads))),
      epsilon(static_cast<float>(config.real("rms_norm_eps", 1e-6))),
      rope(config, head_size, is_multimodal),
      windows(layers) {
  const std::string activation = config.text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish")
    config.refuse("activation", activation, "silu");
  HEDDLE_REQUIRE(heads % key_heads == 0, "{}: {} attention heads cannot share {} key heads evenly",
                 config.path(), heads, key_heads);
}

Geometry DecoderSettings::geometry() const {
  return {.vocabulary_size = vocabulary_size,
          .context_length = rope.context_length,
          .width = width,
          .widest = std::max(
              {2 * inner_width, (heads + 2 * key_heads) * head_size, feed_forward_columns}),
          .attention_layers = layers,
          .key_heads = key_heads,
          .head_size = head_size};
}

std::optional<std::int64_t> sliding_window(const Config& config) {
  if (config.is_null("sliding_window")) return std::nullopt;
  return config.size("sliding_window", 4096, 1 << 30);
}

std::vector<bool> layer_types(const Config& config, std::int64_t layers, const std::string& other) {
  std::vector<bool> is_other;
  for (const std::string& type : config.texts("layer_types")) {
    if (type != other && type != "full_attention")
      config.refuse("layer type", type, "full_attention and " + other);
    is_other.push_back(type == other);
  }
  HEDDLE_REQUIRE(is_other.empty() || std::ssize(is_other) == layers,
                 "{}: layer_types has {} entries for {} layers", config.path(), is_other.size(),
                 layers);
  return is_other;
}

std::shared_ptr<Model> make_decoder(const Blueprint& blueprint, const DecoderSettings& settings) {
  return make_shared<DecoderModel>(blueprint, settings);
}

}  // namespace heddle::llm
