// Qwen3 with a mixture of experts in place of most MLPs.
#include <algorithm>

#include "base/fail.h"
#include "llm/parts/decoder.h"

namespace heddle::llm {
namespace {

class SparseMlp : public FeedForward {
 public:
  /// It takes on the mixture's children, whose names are the checkpoint's.
  explicit SparseMlp(nn::MoE mixture) : mixture_(std::move(mixture)) {
    for (const auto& [name, child] : mixture_.named_children()) register_module(name, child);
  }

  Tensor forward(const Tensor& x, const nn::RMSNorm& norm) const override {
    return x + mixture_(norm(x));
  }

 private:
  nn::MoE mixture_;
};

DecoderSettings read_qwen3_moe(const Config& config) {
  if (config.has("dual_chunk_attention_config"))
    config.refuse("setting", "dual_chunk_attention_config", "only plain and sliding attention");
  DecoderSettings settings(config);
  settings.qkv_bias = settings.output_bias = config.flag("attention_bias", false);
  settings.head_norms = true;
  if (config.flag("use_sliding_window", false))
    std::ranges::fill(settings.windows, sliding_window(config));

  const std::int64_t experts = config.count("num_experts", config.count("num_local_experts", 128));
  const std::int64_t chosen = config.size("num_experts_per_tok", 8);
  const std::int64_t expert_width = config.size("moe_intermediate_size", 768);
  HEDDLE_REQUIRE(experts == 0 || chosen <= experts, "{}: a token cannot choose {} of {} experts",
                 config.path(), chosen, experts);
  settings.feed_forward_columns = chosen * (3 * expert_width + 2 * settings.width);
  settings.make_feed_forward =
      [=, width = settings.width, step = config.size("decoder_sparse_step", 1),
       dense = config.ids("mlp_only_layers"), normalize = config.flag("norm_topk_prob", false)](
          std::int64_t layer, const nn::ModuleOptions& options) -> std::shared_ptr<FeedForward> {
    if (experts == 0 || (layer + 1) % step != 0 || std::ranges::count(dense, layer) > 0)
      return nullptr;
    return std::make_shared<SparseMlp>(
        nn::MoE(width, expert_width, experts, chosen, {.normalize = normalize}, options));
  };
  return settings;
}

}  // namespace

constexpr Family kQwen3Moe = decoder_family<read_qwen3_moe>("qwen3_moe", "Qwen3MoeForCausalLM");

}  // namespace heddle::llm
