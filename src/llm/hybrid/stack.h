// The stack of every model with hyper-connections, under the names of transformers' `deepseek_v4`.
#pragma once

#include <heddle/llm/hybrid.h>
#include <heddle/nn/compressed.h>
#include <heddle/tensor/hyper.h>

#include "llm/parts/decoder.h"
#include "llm/parts/delta_net.h"

namespace heddle::llm {

/// A sublayer's result, without a residual, and a loss of its own if it has one and it is wanted.
struct Sublayer {
  Tensor output;
  Tensor loss = {};
};

class StackMlp : public nn::Module {
 public:
  /// Of `norm(x)`.
  virtual Sublayer forward(const Tensor& x, const nn::RMSNorm& norm, const Batch& batch,
                           bool wants_loss) const = 0;
};

struct StackSettings {
  /// Reads the keys that `deepseek_v4` has for the whole stack and for its attention, with its
  /// defaults. The layers are left to the family.
  explicit StackSettings(const Config& config);

  /// Checks the layer. `rotary` is for compressed attention.
  void add_layer(Mixer mixer, const nn::Rotary& rotary);
  Geometry geometry() const;

  struct Layer {
    Mixer mixer;
    nn::CompressedOptions attention;
  };

  Config config;
  std::int64_t vocabulary_size;
  std::int64_t context_length;
  std::int64_t width;
  std::int64_t streams;
  HyperOptions hyper;
  /// Without a ratio or RoPE.
  nn::CompressedOptions attention;
  std::vector<Layer> layers;
  /// Once a layer needs them.
  std::optional<DecoderSettings> full;
  std::optional<DeltaSettings> delta;

  // A family sets the rest.

  /// Whether the streams end as a gated sum, and not as their mean.
  bool learns_merging = false;
  std::function<std::shared_ptr<StackMlp>(std::int64_t layer, const nn::ModuleOptions&)> make_mlp;
  /// The most columns that a token has in that.
  std::int64_t mlp_columns = 0;
};

/// As `layer_types` spells them, in the order of `Mixer`.
inline constexpr std::array kMixerTypes{"compressed_sparse_attention",
                                        "heavily_compressed_attention", "sliding_attention",
                                        "full_attention", "linear_attention"};

/// For the first three.
inline nn::Compression compression_of(Mixer mixer) {
  using enum nn::Compression;
  return mixer == Mixer::csa ? csa : mixer == Mixer::hca ? hca : sliding;
}

/// The place of each of a list's texts among `known`. It has one for each of `layers`.
std::vector<int> read_types(const Config& config, const char* key, std::int64_t layers,
                            std::span<const char* const> known);

std::shared_ptr<Model> make_stack(const Blueprint& blueprint, const StackSettings& settings);

/// Those of the family `heddle_hybrid`.
StackSettings read_hybrid(const Config& config);
inline constexpr std::array kHybridMlpTypes{"dense", "moe"};
inline constexpr std::int64_t kHybridVersion = 1;

}  // namespace heddle::llm
