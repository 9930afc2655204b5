// GPT-2: learned positions, layer norms and GELU.
#include <heddle/nn.h>

#include <cmath>

#include "base/fail.h"
#include "llm/families/family.h"
#include "llm/parts/attention.h"
#include "tensor/indexing/embedding.h"

namespace heddle::llm {
namespace {

struct Gpt2Settings {
  explicit Gpt2Settings(const Config& config)
      : layers(config.size("n_layer", 12, 1024)),
        width(config.size("n_embd", 768)),
        inner_width(config.size("n_inner", 4 * width)),
        heads(config.size("n_head", 12)),
        norm{.epsilon = config.real("layer_norm_epsilon", 1e-5)},
        scales_by_size(config.flag("scale_attn_weights", true)),
        scales_by_layer(config.flag("scale_attn_by_inverse_layer_idx", false)) {
    const std::string activation = config.text("activation_function", "gelu_new");
    if (activation != "gelu" && activation != "gelu_new" && activation != "gelu_pytorch_tanh")
      config.refuse("activation", activation, "gelu, gelu_new and gelu_pytorch_tanh");
    gelu = activation == "gelu" ? Gelu::exact : Gelu::tanh;
    if (config.flag("add_cross_attention", false))
      config.refuse("setting", "add_cross_attention", "only self-attention");
    HEDDLE_REQUIRE(width % (2 * heads) == 0, "{}: a width of {} is not {} heads of an even size",
                   config.path(), width, heads);
  }

  std::int64_t layers;
  std::int64_t width;
  std::int64_t inner_width;
  std::int64_t heads;
  nn::NormOptions norm;
  bool scales_by_size;
  bool scales_by_layer;
  Gelu gelu = Gelu::tanh;
};

/// A linear layer whose weight the checkpoint has as [in, out]. In memory it is [out, in].
nn::Linear transposed_linear(std::int64_t in, std::int64_t out, const nn::ModuleOptions& options) {
  const nn::Linear plain(in, out, true, options);
  return nn::Linear::transposed(plain.weight().t().detach(), plain.bias());
}

class Gpt2Block : public nn::Module {
 public:
  Gpt2Block(const Gpt2Settings& s, std::int64_t layer, const nn::ModuleOptions& options)
      : attend_{layer, s.heads, s.heads, s.width / s.heads}, gelu_(s.gelu) {
    attend_.scale = (s.scales_by_size ? 1 / std::sqrt(static_cast<double>(attend_.head_size)) : 1) /
                    static_cast<double>(s.scales_by_layer ? layer + 1 : 1);
    attention_norm_ = register_module("ln_1", nn::LayerNorm({s.width}, s.norm, options));
    const auto attention = register_module("attn", nn::Module());
    qkv_ = attention->register_module("c_attn", transposed_linear(s.width, 3 * s.width, options));
    output_ = attention->register_module("c_proj", transposed_linear(s.width, s.width, options));
    mlp_norm_ = register_module("ln_2", nn::LayerNorm({s.width}, s.norm, options));
    const auto mlp = register_module("mlp", nn::Module());
    up_ = mlp->register_module("c_fc", transposed_linear(s.width, s.inner_width, options));
    down_ = mlp->register_module("c_proj", transposed_linear(s.inner_width, s.width, options));
  }

  Tensor forward(const Tensor& x, const Batch& batch, const Tensor& angles) const {
    const auto project = [&](const LinearHeads& heads) {
      return qkv_->forward((*attention_norm_)(x), {.heads = heads});
    };
    const Tensor mixed = attend_.after(project, batch, angles, /*turns=*/false);
    const Tensor y = output_->forward(mixed.flatten(1), {.residual = x});
    return down_->forward(gelu(up_->forward((*mlp_norm_)(y), {}), gelu_), {.residual = y});
  }

 private:
  SelfAttention attend_;
  Gelu gelu_;
  std::shared_ptr<nn::LayerNorm> attention_norm_;
  std::shared_ptr<nn::Linear> qkv_;
  std::shared_ptr<nn::Linear> output_;
  std::shared_ptr<nn::LayerNorm> mlp_norm_;
  std::shared_ptr<nn::Linear> up_;
  std::shared_ptr<nn::Linear> down_;
};

class Gpt2 : public CausalModel {
 public:
  explicit Gpt2(const Blueprint& blueprint) : CausalModel(blueprint) {
    const Gpt2Settings s(blueprint.config);
    const nn::ModuleOptions options = blueprint.options();
    const std::int64_t vocabulary = info().vocabulary_size;
    const auto body = register_module("transformer", nn::Module());
    tokens_ = body->register_module("wte", nn::Embedding(vocabulary, s.width, options));
    places_ = body->register_module("wpe", nn::Embedding(info().context_length, s.width, options));
    blocks_ = body->register_module("h", std::make_shared<nn::ModuleList<Gpt2Block>>());
    for (std::int64_t i = 0; i < s.layers; ++i)
      blocks_->append(std::make_shared<Gpt2Block>(s, i, options));
    norm_ = body->register_module("ln_f", nn::LayerNorm({s.width}, s.norm, options));
    head_ = register_module("lm_head", blueprint.make_head(*tokens_));
  }

  Tensor hidden_states(const Batch& batch) const override {
    // No head is turned: the angles only tell the product the size of one.
    const Tensor angles = zeros({batch.ids.size(0), geometry().head_size}, {.device = device()});
    Tensor x = tensors::embed_tokens(batch.ids, tokens_->weight()) +
               tensors::embed_tokens(maximum(batch.positions, 0), places_->weight());
    for (std::size_t i = 0; i < blocks_->size(); ++i) {
      x = batch.run_layer(x, [block = (*blocks_)[i], angles](const Tensor& y, const Batch& own) {
        return block->forward(y, own, angles);
      });
    }
    return x;
  }

  Head prepare_head(const Tensor& hidden) const override { return {*head_, (*norm_)(hidden)}; }

 private:
  std::shared_ptr<nn::Embedding> tokens_;
  std::shared_ptr<nn::Embedding> places_;
  std::shared_ptr<nn::ModuleList<Gpt2Block>> blocks_;
  std::shared_ptr<nn::LayerNorm> norm_;
  std::shared_ptr<nn::Linear> head_;
};

Geometry describe_gpt2(const ModelFiles& files) {
  const Config& config = files.config();
  const Gpt2Settings s(config);
  return {.vocabulary_size = config.size("vocab_size", 50257),
          .context_length = config.size("n_positions", 1024),
          .width = s.width,
          .widest = std::max(s.inner_width, 3 * s.width),
          .attention_layers = s.layers,
          .key_heads = s.heads,
          .head_size = s.width / s.heads};
}

/// The first checkpoints have no prefix, and store each layer's causal mask.
std::string rename_gpt2(const std::string& stored) {
  if (stored.ends_with(".attn.bias") || stored.ends_with(".attn.masked_bias")) return "";
  const bool is_bare = stored.starts_with("h.") || stored.starts_with("wte.") ||
                       stored.starts_with("wpe.") || stored.starts_with("ln_f.");
  return is_bare ? "transformer." + stored : stored;
}

}  // namespace

constexpr Family kGpt2{
    "gpt2",
    "GPT2LMHeadModel",
    describe_gpt2,
    [](const Blueprint& own) -> std::shared_ptr<Model> { return std::make_shared<Gpt2>(own); },
    {"transformer.wte.weight", "transformer.", rename_gpt2, true}};

}  // namespace heddle::llm
