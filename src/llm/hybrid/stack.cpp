#include "llm/hybrid/stack.h"

#include <heddle/nn/hyper.h>

#include "nn/hybrid/pass.h"
#include "nn/quantized.h"

namespace heddle::llm {
namespace {

using Loss = nn::CompressedPass::Loss;
using std::make_shared;

/// How many of each of the cache's parts the layers so far have taken.
struct CachePlaces {
  std::int64_t layers = 0;
  std::int64_t states = 0;
  std::size_t tables = 0;
  std::size_t rings = 0;
};

/// Gives a compressed layer its part of an engine's cache.
class CachedAttention {
 public:
  CachedAttention(std::shared_ptr<nn::CompressedAttention> layer,
                  const nn::CompressedOptions& options, CachePlaces& taken)
      : layer_(std::move(layer)) {
    auto shapes = nn::table_shapes(layer_->kind(), options, kPageSize);
    for (int i = 0; const Shape* shape : shapes.paged()) {
      if (!shape->empty()) *places_.paged().at(i) = taken.tables++;
      ++i;
    }
    for (int i = 0; const Shape* shape : shapes.rings()) {
      if (!shape->empty()) *places_.rings().at(i) = taken.rings++;
      ++i;
    }
  }

  Sublayer forward(const Tensor& x, const Batch& batch, Loss loss) const {
    tensors::KeyTensors tokens{.positions = batch.positions};
    std::optional<nn::CompressedMemory> memory;
    // The cache holds the model's own dtype.
    std::optional<Autocast> exact;
    if (batch.cache != nullptr) {
      exact.emplace(std::nullopt);
      memory = memory_of(batch);
      tokens.sequences = batch.sequences;
      tokens.offsets = batch.offsets;
      tokens.states = batch.final_rows;
    }
    const auto [output, own_loss] =
        nn::CompressedPass(tokens, batch.longest, memory ? &*memory : nullptr)
            .attend(*layer_, x, loss);
    return {output, own_loss};
  }

 private:
  nn::CompressedMemory memory_of(const Batch& batch) const {
    nn::CompressedMemory memory{.page_table = batch.page_table, .page_positions = kPageSize};
    auto places = places_;
    for (int i = 0; const auto* place : places.paged()) {
      if (*place) *memory.tables.paged().at(i) = batch.cache->table(**place);
      ++i;
    }
    for (int i = 0; const auto* place : places.rings()) {
      if (*place) *memory.tables.rings().at(i) = batch.cache->ring(**place);
      ++i;
    }
    return memory;
  }

  std::shared_ptr<nn::CompressedAttention> layer_;
  nn::CompressedTables<std::optional<std::size_t>> places_;
};

class StackLayer : public nn::Module {
 public:
  StackLayer(const StackSettings& s, std::int64_t layer, CachePlaces& taken,
             const nn::ModuleOptions& options) {
    const auto& [mixer, attention] = s.layers.at(layer);
    const double epsilon = s.hyper.norm_epsilon;
    if (mixer == Mixer::full) {
      full_ = register_module(
          "self_attn", make_shared<DecoderAttention>(s.full.value(), taken.layers++, options));
    } else if (mixer == Mixer::gated_delta) {
      delta_ = register_module(
          "linear_attn",
          DeltaNet(s.delta.value(), s.width, static_cast<float>(epsilon), taken.states, options));
      taken.states += 2;
    } else {
      compressed_.emplace(
          register_module("self_attn", nn::CompressedAttention(s.width, compression_of(mixer),
                                                               attention, options)),
          attention, taken);
    }
    mlp_ = register_module("mlp", s.make_mlp(layer, options));
    mixer_norm_ = register_module("input_layernorm", nn::RMSNorm(s.width, epsilon, options));
    mlp_norm_ = register_module("post_attention_layernorm", nn::RMSNorm(s.width, epsilon, options));
    around_mixer_ =
        register_module("attn_hc", nn::HyperConnection(s.width, s.streams, s.hyper, options));
    around_mlp_ =
        register_module("ffn_hc", nn::HyperConnection(s.width, s.streams, s.hyper, options));
  }

  /// The next streams; and unless `loss` is none, the indexer's loss and the experts'.
  autograd::Tensors forward(const Tensor& streams, const Batch& batch, const Tensor& angles,
                            Loss loss) const {
    const StreamMixing first = around_mixer_->read(streams);
    const Sublayer mixed = mix(first.input(), batch, angles, loss);
    const StreamMixing second = around_mlp_->read(first.write(mixed.output));
    const Sublayer fed = mlp_->forward(second.input(), *mlp_norm_, batch, loss != Loss::none);
    autograd::Tensors results{second.write(fed.output)};
    if (loss == Loss::none) return results;
    for (const Tensor& own : {mixed.loss, fed.loss})
      results.push_back(own.defined() ? own : zeros({}, {DType::f32, streams.device()}));
    return results;
  }

 private:
  Sublayer mix(const Tensor& x, const Batch& batch, const Tensor& angles, Loss loss) const {
    if (full_) return {full_->forward(x, *mixer_norm_, batch, angles, {})};
    if (delta_) return {delta_->forward(x, mixer_norm_->before(), batch, {})};
    return compressed_.value().forward(mixer_norm_->forward(x), batch, loss);
  }

  std::shared_ptr<DecoderAttention> full_;
  std::shared_ptr<DeltaNet> delta_;
  std::optional<CachedAttention> compressed_;
  std::shared_ptr<StackMlp> mlp_;
  std::shared_ptr<nn::RMSNorm> mixer_norm_;
  std::shared_ptr<nn::RMSNorm> mlp_norm_;
  std::shared_ptr<nn::HyperConnection> around_mixer_;
  std::shared_ptr<nn::HyperConnection> around_mlp_;
};

class StackModel : public CausalModel {
 public:
  StackModel(const Blueprint& blueprint, const StackSettings& s)
      : CausalModel(blueprint), streams_(s.streams) {
    const nn::ModuleOptions options = blueprint.options();
    const auto body = register_module("model", nn::Module());
    embedding_ =
        body->register_module("embed_tokens", nn::Embedding(s.vocabulary_size, s.width, options));
    layers_ = body->register_module("layers", make_shared<nn::ModuleList<StackLayer>>());
    CachePlaces taken;
    for (std::int64_t i = 0; i < std::ssize(s.layers); ++i)
      layers_->append(make_shared<StackLayer>(s, i, taken, options));
    norm_ = body->register_module("norm", nn::RMSNorm(s.width, s.hyper.norm_epsilon, options));
    if (s.learns_merging)
      merge_ =
          body->register_module("hc_head", nn::HyperHead(s.width, s.streams, s.hyper, options));
    if (s.full)
      rotary_ = body->register_module("rotary_emb", RotaryEmbedding(s.full->rope, device()));
    head_ = register_module("lm_head", blueprint.make_head(*embedding_));
  }

  Tensor hidden_states(const Batch& batch) const override { return run(batch, Loss::none).hidden; }
  Learning hidden_states_with_losses(const Batch& batch, bool dense) const override {
    return run(batch, dense ? Loss::dense : Loss::sparse);
  }

  Head prepare_head(const Tensor& hidden) const override {
    return {*head_, hidden, norm_->before()};
  }

 private:
  Learning run(const Batch& batch, Loss loss) const {
    const Tensor angles = rotary_ ? rotary_->angles(batch) : Tensor();
    Tensor x = nn::embed_tokens(batch.ids, *embedding_)
                   .unsqueeze(1)
                   .expand({-1, streams_, -1})
                   .contiguous();
    Learning result;
    for (std::size_t i = 0; i < layers_->size(); ++i) {
      const autograd::Tensors own = batch.run_layer_for_all(
          x, [layer = (*layers_)[i], angles, loss](const Tensor& y, const Batch& rows) {
            return layer->forward(y, rows, angles, loss);
          });
      x = own[0];
      if (loss == Loss::none) continue;
      result.indexer = i == 0 ? own[1] : result.indexer + own[1];
      result.balance = i == 0 ? own[2] : result.balance + own[2];
    }
    result.hidden = merge_ ? merge_->forward(x) : mean(x, {1});
    return result;
  }

  std::int64_t streams_;
  std::shared_ptr<nn::Embedding> embedding_;
  std::shared_ptr<nn::ModuleList<StackLayer>> layers_;
  std::shared_ptr<nn::RMSNorm> norm_;
  std::shared_ptr<nn::HyperHead> merge_;
  std::shared_ptr<RotaryEmbedding> rotary_;
  std::shared_ptr<nn::Linear> head_;
};

}  // namespace

std::shared_ptr<Model> make_stack(const Blueprint& blueprint, const StackSettings& settings) {
  return make_shared<StackModel>(blueprint, settings);
}

}  // namespace heddle::llm
