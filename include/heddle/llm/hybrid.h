// Language models whose layers are of several kinds, with hyper-connections around every sublayer.
#pragma once

#include <heddle/llm/model.h>

namespace heddle::llm {

/// How a layer's tokens see one another.
enum class Mixer : std::uint8_t {
  // These three are `nn::CompressedAttention`; the last has only its window.
  csa,
  hca,
  sliding,
  /// Llama's: grouped-query attention to every earlier token, with RoPE on whole heads.
  full,
  /// Qwen3.5's linear attention.
  gated_delta,
};

/// SwiGLU, or `nn::MoE` of such experts.
enum class Mlp : std::uint8_t { dense, moe };

struct HybridLayer {
  Mixer mixer = Mixer::csa;
  Mlp mlp = Mlp::dense;
};

/// A size that no layer uses is not checked against the others.
struct HybridConfig {
  std::int64_t vocabulary_size = 0;
  std::int64_t width = 0;
  std::vector<HybridLayer> layers = {};
  std::int64_t context_length = 65536;
  std::vector<std::int32_t> stop_ids = {};
  std::int64_t streams = 4;

  // For every mixer.
  std::int64_t heads = 8;
  std::int64_t head_size = 64;
  double rope_theta = 10000;
  /// For full attention and gated delta: `heads` where it is left out.
  std::optional<std::int64_t> key_heads = {};

  // See `nn::CompressedOptions`.
  /// Where these three are left out: half the width, the width over the groups, and a quarter of
  /// the smaller head's pairs.
  std::optional<std::int64_t> query_rank = {};
  std::optional<std::int64_t> output_rank = {};
  std::optional<std::int64_t> rotary_size = {};
  std::int64_t groups = 1;
  std::int64_t window = 128;
  std::int64_t csa_ratio = 4;
  std::int64_t hca_ratio = 128;
  std::int64_t top_k = 512;
  std::int64_t index_heads = 8;
  std::int64_t index_head_size = 64;

  /// Where they are left out: three times the width, and the width.
  std::optional<std::int64_t> mlp_width = {};
  std::optional<std::int64_t> expert_width = {};
  std::int64_t experts = 8;
  std::int64_t experts_per_token = 2;
};

struct HybridOptions {
  /// `Device::best()` where it is left out.
  std::optional<Device> device = {};
  DType dtype = DType::f32;
};

/// A new model, whose parameters are random and require gradients. It trains by `Model::losses`,
/// generates, runs in an `Engine`, and is written by `save` and read by `load`. Throws `ValueError`
/// for an impossible configuration.
std::shared_ptr<Model> make_hybrid(const HybridConfig& config, const HybridOptions& options = {});

}  // namespace heddle::llm
