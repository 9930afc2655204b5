#include <algorithm>

#include "base/fail.h"
#include "llm/hybrid/stack.h"
#include "nn/hybrid/pass.h"
#include "tensor/libraries/hyper.h"

namespace heddle::llm {

StackSettings::StackSettings(const Config& given)
    : config(given),
      vocabulary_size(given.size("vocab_size", 129280)),
      context_length(given.size("max_position_embeddings", 1 << 20, 1 << 29)),
      width(given.size("hidden_size", 4096)),
      streams(given.size("hc_mult", 4)),
      hyper{given.size("hc_sinkhorn_iters", 20), given.real("hc_eps", 1e-6),
            given.real("rms_norm_eps", 1e-6)} {
  tensors::check_hyper(given.path().c_str(), streams, width, hyper);
  const std::string activation = given.text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") given.refuse("activation", activation, "silu");
  attention.heads = given.size("num_attention_heads", attention.heads);
  attention.head_size = given.size("head_dim", attention.head_size);
  attention.query_rank = given.size("q_lora_rank", attention.query_rank);
  attention.groups = given.size("o_groups", attention.groups);
  attention.output_rank = given.size("o_lora_rank", attention.output_rank);
  // Every sequence of an engine has a ring of this many rows, numbered in 32 bits.
  attention.window = given.size("sliding_window", attention.window, 1 << 17);
  attention.top_k = given.size("index_topk", attention.top_k);
  attention.index_heads = given.size("index_n_heads", attention.index_heads);
  attention.index_head_size = given.size("index_head_dim", attention.index_head_size);
  attention.epsilon = hyper.norm_epsilon;
}

void StackSettings::add_layer(Mixer mixer, const nn::Rotary& rotary) {
  Layer layer{mixer, attention};
  if (mixer == Mixer::full) {
    if (!full) full.emplace(config);
  } else if (mixer == Mixer::gated_delta) {
    if (!delta) delta.emplace(config);
  } else {
    const bool is_csa = mixer == Mixer::csa;
    const std::int64_t listed =
        config.child("compress_rates").size(kMixerTypes.at(is_csa ? 0 : 1), is_csa ? 4 : 128);
    if (mixer != Mixer::sliding)
      layer.attention.ratio =
          config.size(is_csa ? "compress_rate_csa" : "compress_rate_hca", listed);
    layer.attention.rotary = rotary;
    nn::checked_options(config.path().c_str(), compression_of(mixer), layer.attention);
  }
  layers.push_back(layer);
}

Geometry StackSettings::geometry() const {
  Geometry sizes = full ? full->geometry() : Geometry();
  sizes.vocabulary_size = vocabulary_size;
  sizes.context_length = context_length;
  sizes.width = width;
  sizes.attention_layers = std::ranges::count(layers, Mixer::full, &Layer::mixer);
  sizes.widest =
      std::max({sizes.widest, mlp_columns, 2 * streams * width, delta ? 3 * delta->channels() : 0});
  for (const auto& [mixer, own] : layers) {
    if (mixer == Mixer::gated_delta)
      std::ranges::copy(delta.value().states(), std::back_inserter(sizes.states));
    if (mixer == Mixer::gated_delta || mixer == Mixer::full) continue;
    auto shapes = nn::table_shapes(compression_of(mixer), own, kPageSize);
    for (const Shape* shape : shapes.paged()) {
      if (!shape->empty()) sizes.tables.push_back(*shape);
    }
    for (const Shape* shape : shapes.rings()) {
      if (!shape->empty()) sizes.rings.push_back(*shape);
    }
    // The queries and the output, each twice; and the indexer's queries and choices.
    const std::int64_t index =
        mixer == Mixer::csa ? own.index_heads * own.index_head_size + own.top_k : 0;
    sizes.widest = std::max(sizes.widest,
                            2 * own.heads * own.head_size + own.groups * own.output_rank + index);
  }
  return sizes;
}

std::vector<int> read_types(const Config& config, const char* key, std::int64_t layers,
                            std::span<const char* const> known) {
  const std::vector<std::string> texts = config.texts(key);
  // As in transformers, there may be further ones, for layers that predict later tokens.
  HEDDLE_REQUIRE(std::ssize(texts) >= layers, "{}: {} has {} entries for {} layers", config.path(),
                 key, texts.size(), layers);
  std::vector<int> places;
  for (const std::string& text : std::span(texts).first(layers)) {
    const auto found = std::ranges::find(known, text);
    if (found == known.end())
      config.refuse("layer type", text, fmt::to_string(fmt::join(known, ", ")));
    places.push_back(static_cast<int>(found - known.begin()));
  }
  return places;
}

}  // namespace heddle::llm
