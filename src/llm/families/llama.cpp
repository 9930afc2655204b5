// Llama 2 and 3, and SmolLM2. In decoding, each of a layer's five calls is one launch.
#include <heddle/nn.h>

#include "base/fail.h"
#include "llm/families/family.h"
#include "llm/kv_cache.h"
#include "llm/rope.h"
#include "tensor/indexing/embedding.h"

namespace heddle::llm {
namespace {

using std::make_shared;

struct Settings {
  explicit Settings(const Config& config)
      : layers(config.size("num_hidden_layers", {}, 1024)),
        width(config.size("hidden_size")),
        inner_width(config.size("intermediate_size")),
        heads(config.size("num_attention_heads")),
        key_heads(config.size("num_key_value_heads", heads)),
        head_size(config.size("head_dim", width / heads)),
        epsilon(static_cast<float>(config.real("rms_norm_eps", 1e-6))),
        attention_bias(config.flag("attention_bias", false)),
        mlp_bias(config.flag("mlp_bias", false)),
        frequencies(rope_frequencies(config, head_size)) {
    const std::string activation = config.text("hidden_act", "silu");
    if (activation != "silu" && activation != "swish")
      config.refuse("activation", activation, "silu");
    HEDDLE_REQUIRE(heads % key_heads == 0,
                   "{}: {} attention heads cannot share {} key heads evenly", config.path(), heads,
                   key_heads);
    HEDDLE_REQUIRE(head_size > 0 && head_size % 2 == 0, "{}: RoPE needs an even head size, not {}",
                   config.path(), head_size);
  }

  std::int64_t layers;
  std::int64_t width;
  std::int64_t inner_width;
  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t head_size;
  float epsilon;
  bool attention_bias;
  bool mlp_bias;
  std::vector<float> frequencies;
};

class Attention : public nn::Module {
 public:
  Attention(const Settings& s, const nn::ModuleOptions& options)
      : heads_(s.heads),
        key_heads_(s.key_heads),
        qkv_(*this, s.width,
             {{"q_proj", s.heads * s.head_size},
              {"k_proj", s.key_heads * s.head_size},
              {"v_proj", s.key_heads * s.head_size}},
             s.attention_bias, options),
        output_(register_module("o_proj", make_shared<nn::Linear>(s.heads * s.head_size, s.width,
                                                                  s.attention_bias, options))) {}

  /// `x + attention(norm(x))`.
  Tensor forward(const Tensor& x, const nn::RMSNorm& norm, const PagedKeys& keys,
                 const Tensor& angles, const Tensor& slots) const {
    const Tensor queries =
        qkv_.forward(x, norm.before({.heads = {angles, heads_ + key_heads_, keys.cache, slots}}));
    const Tensor mixed =
        paged_attention(queries.view({x.size(0), heads_, -1}), keys, {.validate = false});
    return output_->forward(mixed.flatten(1), {.residual = x});
  }

 private:
  std::int64_t heads_;
  std::int64_t key_heads_;
  nn::PackedLinear qkv_;
  std::shared_ptr<nn::Linear> output_;
};

class Mlp : public nn::Module {
 public:
  Mlp(const Settings& s, const nn::ModuleOptions& options)
      : gate_up_(*this, s.width, {{"gate_proj", s.inner_width}, {"up_proj", s.inner_width}},
                 s.mlp_bias, options),
        down_(register_module(
            "down_proj", make_shared<nn::Linear>(s.inner_width, s.width, s.mlp_bias, options))) {}

  /// `x + mlp(norm(x))`.
  Tensor forward(const Tensor& x, const nn::RMSNorm& norm) const {
    return down_->forward(gate_up_.forward(x, norm.before({.swiglu = true})), {.residual = x});
  }

 private:
  nn::PackedLinear gate_up_;
  std::shared_ptr<nn::Linear> down_;
};

class Layer : public nn::Module {
 public:
  Layer(const Settings& s, const nn::ModuleOptions& options)
      : attention_(register_module("self_attn", make_shared<Attention>(s, options))),
        mlp_(register_module("mlp", make_shared<Mlp>(s, options))),
        attention_norm_(register_module("input_layernorm",
                                        make_shared<nn::RMSNorm>(s.width, s.epsilon, options))),
        mlp_norm_(register_module("post_attention_layernorm",
                                  make_shared<nn::RMSNorm>(s.width, s.epsilon, options))) {}

  Tensor forward(const Tensor& x, const PagedKeys& keys, const Tensor& angles,
                 const Tensor& slots) const {
    return mlp_->forward(attention_->forward(x, *attention_norm_, keys, angles, slots), *mlp_norm_);
  }

 private:
  std::shared_ptr<Attention> attention_;
  std::shared_ptr<Mlp> mlp_;
  std::shared_ptr<nn::RMSNorm> attention_norm_;
  std::shared_ptr<nn::RMSNorm> mlp_norm_;
};

class Llama : public Model {
 public:
  explicit Llama(const Blueprint& blueprint)
      : Model(blueprint.info, blueprint.device, blueprint.dtype), settings_(blueprint.config) {
    const Settings& s = settings_;
    const nn::ModuleOptions options = blueprint.options();
    const std::int64_t vocabulary = info().vocabulary_size;
    const auto body = register_module("model", make_shared<nn::Module>());
    embedding_ = body->register_module("embed_tokens",
                                       make_shared<nn::Embedding>(vocabulary, s.width, options));
    layers_ = body->register_module("layers", make_shared<nn::ModuleList<Layer>>());
    for (std::int64_t i = 0; i < s.layers; ++i) layers_->append(make_shared<Layer>(s, options));
    norm_ = body->register_module("norm", make_shared<nn::RMSNorm>(s.width, s.epsilon, options));
    rotary_ = body->register_module("rotary_emb", nn::Module());
    rotary_->register_buffer("inv_freq", tensor(s.frequencies, {.device = device()}), false);
    head_ = register_module(
        "lm_head", blueprint.tied ? make_shared<nn::Linear>(embedding_->weight())
                                  : make_shared<nn::Linear>(s.width, vocabulary, false, options));
  }

 private:
  KvCache make_cache() const override {
    return {settings_.layers, settings_.key_heads, settings_.head_size, {dtype(), device()}};
  }

  Tensor hidden_states(const Batch& batch) const override {
    const Tensor angles = rotary_angles(batch.positions, rotary_->get_tensor("inv_freq"));
    const Tensor slots = cache_slots(batch.keys(0));
    Tensor x = tensors::embed_tokens(batch.ids, embedding_->weight());
    for (std::size_t i = 0; i < layers_->size(); ++i)
      x = (*layers_)[i]->forward(x, batch.keys(i), angles, slots);
    return x;
  }

  Tensor head(const Tensor& hidden) const override {
    return head_->forward(hidden, norm_->before({.dtype = DType::f32}));
  }

  Settings settings_;
  std::shared_ptr<nn::Embedding> embedding_;
  std::shared_ptr<nn::ModuleList<Layer>> layers_;
  std::shared_ptr<nn::RMSNorm> norm_;
  std::shared_ptr<nn::Module> rotary_;
  std::shared_ptr<nn::Linear> head_;
};

}  // namespace

std::shared_ptr<Model> make_llama(const Blueprint& blueprint) {
  return make_shared<Llama>(blueprint);
}

}  // namespace heddle::llm
