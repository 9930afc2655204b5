// Qwen3.5: gated delta layers with gated full attention between them, with or without images.
#include <algorithm>

#include "base/fail.h"
#include "llm/parts/attention.h"
#include "llm/parts/decoder.h"
#include "llm/parts/delta_net.h"
#include "llm/parts/image_processor.h"
#include "llm/parts/vision_tower.h"
#include "nn/parameters.h"
#include "nn/quantized.h"

namespace heddle::llm {
namespace {

Config text_part(const Config& config) {
  return config.has("text_config") ? config.child("text_config") : config;
}

struct Qwen35Settings : DecoderSettings {
  Qwen35Settings(const Config& whole, const std::string& folder, bool sees)
      : DecoderSettings(text_part(whole), 256, /*is_multimodal=*/true), delta(text_part(whole)) {
    const Config config = text_part(whole);
    qkv_bias = config.flag("attention_bias", false);
    if (!config.flag("attn_output_gate", true)) config.refuse("attn_output_gate", "false", "true");
    const std::int64_t interval = config.size("full_attention_interval", 4);
    const auto types = layer_types(config, layers, "linear_attention");
    for (std::int64_t i = 0; i < layers; ++i)
      is_linear.push_back(types.empty() ? (i + 1) % interval != 0 : types[i]);
    if (!sees) return;
    vision.emplace(whole.child("vision_config"), width);
    images = ImageProcessor::read(folder, vision->token_side());
    image_token = static_cast<std::int32_t>(whole.count("image_token_id", 248056));
  }

  Geometry geometry() const {
    Geometry sizes = DecoderSettings::geometry();
    sizes.widest =
        std::max({sizes.widest, 2 * (heads + key_heads) * head_size, 3 * delta.channels()});
    sizes.attention_layers = std::ranges::count(is_linear, false);
    for (std::int64_t i = sizes.attention_layers; i < layers; ++i)
      std::ranges::copy(delta.states(), std::back_inserter(sizes.states));
    if (!vision || !images) return sizes;
    sizes.image_pixels = images->most_pixels();
    sizes.pixel_bytes = vision->pixel_bytes();
    return sizes;
  }

  DeltaSettings delta;
  std::vector<bool> is_linear;
  std::optional<VisionSettings> vision;
  std::optional<ImageProcessor> images;
  std::int32_t image_token = 0;
};

/// An RMS norm that scales by one plus its weight.
class CentredNorm : public nn::Module {
 public:
  CentredNorm(std::int64_t size, float epsilon, const nn::ModuleOptions& options)
      : epsilon_(epsilon) {
    nn::add_parameter(*this, "weight", Shape{size}, options, {});
  }
  const Tensor& weight() const { return get_tensor("weight"); }
  LinearFusion before() const {
    return {.norm_weight = weight().to(DType::f32) + 1, .norm_epsilon = epsilon_};
  }

 private:
  float epsilon_;
};

class GatedAttention : public nn::Module {
 public:
  GatedAttention(const Qwen35Settings& s, std::int64_t index, const nn::ModuleOptions& options)
      : attend_{index, s.heads, s.key_heads, s.head_size},
        epsilon_(s.epsilon),
        qkv_(*this, s.width,
             {{"q_proj", 2 * s.heads * s.head_size},
              {"k_proj", s.key_heads * s.head_size},
              {"v_proj", s.key_heads * s.head_size}},
             s.qkv_bias, options),
        output_(register_module("o_proj",
                                nn::Linear(s.heads * s.head_size, s.width, s.qkv_bias, options))),
        query_norm_(register_module("q_norm", CentredNorm(s.head_size, s.epsilon, options))),
        key_norm_(register_module("k_norm", CentredNorm(s.head_size, s.epsilon, options))) {}

  Tensor forward(const Tensor& x, const LinearFusion& norm, const Batch& batch,
                 const Tensor& angles) const {
    const auto parts = qkv_.forward(x, norm)
                           .unflatten(1, {-1, attend_.head_size})
                           .split_with_sizes({2 * attend_.heads, 2 * attend_.key_heads}, 1);
    // Each head's query is followed by its gate.
    const auto pair = parts[0].unflatten(1, {-1, 2}).unbind(2);
    const HeadNorms norms{query_norm_->weight(), key_norm_->weight(), epsilon_, 1};
    const Tensor gated = attend_(batch, pair[0], parts[1], angles, norms) * sigmoid(pair[1]);
    return output_->forward(gated.flatten(1), {.residual = x});
  }

 private:
  SelfAttention attend_;
  float epsilon_;
  nn::PackedLinear qkv_;
  std::shared_ptr<nn::Linear> output_;
  std::shared_ptr<CentredNorm> query_norm_;
  std::shared_ptr<CentredNorm> key_norm_;
};

struct Qwen35Layer : nn::Module {
  Qwen35Layer(const Qwen35Settings& s, std::int64_t layer, const nn::ModuleOptions& options) {
    const auto alike =
        std::count(s.is_linear.begin(), s.is_linear.begin() + layer, s.is_linear[layer]);
    if (s.is_linear[layer]) {
      delta =
          register_module("linear_attn", DeltaNet(s.delta, s.width, s.epsilon, 2 * alike, options));
    } else {
      attention = register_module("self_attn", GatedAttention(s, alike, options));
    }
    mlp = register_module("mlp", SwigluMlp(s.width, s.inner_width, false, options));
    mixer_norm = register_module("input_layernorm", CentredNorm(s.width, s.epsilon, options));
    mlp_norm =
        register_module("post_attention_layernorm", CentredNorm(s.width, s.epsilon, options));
  }

  std::shared_ptr<DeltaNet> delta;
  std::shared_ptr<GatedAttention> attention;
  std::shared_ptr<SwigluMlp> mlp;
  std::shared_ptr<CentredNorm> mixer_norm;
  std::shared_ptr<CentredNorm> mlp_norm;
};

class Qwen35 : public CausalModel {
 public:
  Qwen35(const Blueprint& blueprint, bool sees)
      : CausalModel(blueprint), s_(blueprint.config, blueprint.path, sees) {
    const nn::ModuleOptions options = blueprint.options();
    auto body = register_module("model", nn::Module());
    if (s_.vision) {
      tower_ = body->register_module("visual", VisionTower(*s_.vision, options));
      body = body->register_module("language_model", nn::Module());
    }
    embedding_ =
        body->register_module("embed_tokens", nn::Embedding(s_.vocabulary_size, s_.width, options));
    layers_ = body->register_module("layers", std::make_shared<nn::ModuleList<Qwen35Layer>>());
    for (std::int64_t i = 0; i < s_.layers; ++i)
      layers_->append(std::make_shared<Qwen35Layer>(s_, i, options));
    norm_ = body->register_module("norm", CentredNorm(s_.width, s_.epsilon, options));
    rotary_ = body->register_module("rotary_emb", RotaryEmbedding(s_.rope, device()));
    head_ = register_module("lm_head", blueprint.make_head(*embedding_));
  }

  Tensor hidden_states(const Batch& batch) const override {
    // Asked for together, the norms' gains share a few kernels.
    std::vector<LinearFusion> norms;
    for (std::size_t i = 0; i < layers_->size(); ++i)
      norms.insert(norms.end(),
                   {(*layers_)[i]->mixer_norm->before(), (*layers_)[i]->mlp_norm->before()});
    const Tensor angles = rotary_->angles(batch);
    Tensor x = nn::embed_tokens(batch.ids, *embedding_);
    for (const auto& [row, embeddings] : batch.splices)
      x.narrow(0, row, embeddings.size(0)).copy_(embeddings);
    for (std::size_t i = 0; i < layers_->size(); ++i) {
      x = batch.run_layer(
          x, [layer = (*layers_)[i], first = norms[2 * i], second = norms[2 * i + 1], angles](
                 const Tensor& y, const Batch& own) {
            const Tensor mixed = layer->delta ? layer->delta->forward(y, first, own, y)
                                              : layer->attention->forward(y, first, own, angles);
            return layer->mlp->after(mixed, second, mixed);
          });
    }
    return x;
  }

  Head prepare_head(const Tensor& hidden) const override {
    return {*head_, hidden, norm_->before()};
  }

 private:
  std::unique_ptr<ImageEncoding> start_encoding(const data::images::Planes& pixels) const override {
    return tower_->start(s_.images.value().normalize(pixels, device()));
  }

  Input expand_images(std::string_view operation, const Prompt& prompt,
                      const PromptLimits& limits) const override {
    HEDDLE_REQUIRE(s_.images, "{}: this model takes no images{}", operation,
                   tower_ ? ", as its folder has no preprocessor_config.json" : "");
    return s_.images->expand(operation, prompt, s_.image_token, limits);
  }

  Qwen35Settings s_;
  std::shared_ptr<VisionTower> tower_;
  std::shared_ptr<nn::Embedding> embedding_;
  std::shared_ptr<nn::ModuleList<Qwen35Layer>> layers_;
  std::shared_ptr<CentredNorm> norm_;
  std::shared_ptr<RotaryEmbedding> rotary_;
  std::shared_ptr<nn::Linear> head_;
};

template <bool sees>
constexpr Family hybrid_family(std::string_view type, std::string_view architecture,
                               WeightNames names) {
  return {type, architecture,
          [](const ModelFiles& files) {
            return Qwen35Settings(files.config(), files.path(), sees).geometry();
          },
          [](const Blueprint& own) -> std::shared_ptr<Model> {
            return std::make_shared<Qwen35>(own, sees);
          },
          names};
}

/// A text model may have been cut from one with images.
std::string rename_text_only(const std::string& stored) {
  const std::string_view nested = "model.language_model.";
  if (stored.starts_with("model.visual.")) return "";
  return stored.starts_with(nested) ? "model." + stored.substr(nested.size()) : stored;
}

}  // namespace

constexpr Family kQwen35 =
    hybrid_family<true>("qwen3_5", "Qwen3_5ForConditionalGeneration",
                        {.embedding = "model.language_model.embed_tokens.weight"});
constexpr Family kQwen35Text =
    hybrid_family<false>("qwen3_5_text", "Qwen3_5ForCausalLM", {.rename = rename_text_only});

}  // namespace heddle::llm
