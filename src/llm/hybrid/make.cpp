// A new hybrid model comes from the `config.json` that it will be saved with, so it loads as
// itself.
#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/fail.h"
#include "llm/hybrid/stack.h"
#include "nn/hybrid/shared.h"

namespace heddle::llm {
namespace {

constexpr const char* kMaker = "make_hybrid";

nlohmann::json hybrid_settings(const HybridConfig& c) {
  nlohmann::json json{{"model_type", kHybrid.model_type},
                      {"architectures", {kHybrid.architecture}},
                      {"format_version", kHybridVersion},
                      {"eos_token_id", c.stop_ids},
                      {"rope_theta", c.rope_theta}};
  const auto put = [](nlohmann::json& place, const char* field, std::int64_t size,
                      std::int64_t most = 1 << 24) {
    nn::require_size(kMaker, field, size, most);
    place = size;
  };
  put(json["vocab_size"], "vocabulary_size", c.vocabulary_size);
  put(json["hidden_size"], "width", c.width);
  put(json["num_hidden_layers"], "the number of layers", std::ssize(c.layers), 1024);
  put(json["max_position_embeddings"], "context_length", c.context_length, 1 << 29);
  put(json["hc_mult"], "streams", c.streams, 8);
  put(json["num_attention_heads"], "heads", c.heads, 1024);
  put(json["num_key_value_heads"], "key_heads", c.key_heads.value_or(c.heads));
  put(json["head_dim"], "head_size", c.head_size);
  put(json["o_groups"], "groups", c.groups);
  put(json["q_lora_rank"], "query_rank", c.query_rank.value_or((c.width + 1) / 2));
  put(json["o_lora_rank"], "output_rank",
      c.output_rank.value_or((c.width + c.groups - 1) / c.groups));
  put(json["sliding_window"], "window", c.window, 1 << 17);
  put(json["compress_rates"][kMixerTypes[0]], "csa_ratio", c.csa_ratio);
  put(json["compress_rates"][kMixerTypes[1]], "hca_ratio", c.hca_ratio);
  put(json["index_topk"], "top_k", c.top_k);
  put(json["index_n_heads"], "index_heads", c.index_heads);
  put(json["index_head_dim"], "index_head_size", c.index_head_size);
  const std::int64_t pairs = std::min(c.head_size, c.index_head_size) / 2;
  put(json["qk_rope_head_dim"], "rotary_size",
      c.rotary_size.value_or(2 * std::max<std::int64_t>(pairs / 4, 1)));
  put(json["intermediate_size"], "mlp_width", c.mlp_width.value_or(3 * c.width));
  put(json["moe_intermediate_size"], "expert_width", c.expert_width.value_or(c.width));
  put(json["n_routed_experts"], "experts", c.experts, dnn::kMostExperts);
  put(json["num_experts_per_tok"], "experts_per_token", c.experts_per_token);
  json["linear_num_value_heads"] = c.heads;
  json["linear_num_key_heads"] = json["num_key_value_heads"];
  json["linear_key_head_dim"] = json["linear_value_head_dim"] = c.head_size;
  for (const HybridLayer& layer : c.layers) {
    json["layer_types"].push_back(kMixerTypes.at(static_cast<std::size_t>(layer.mixer)));
    json["mlp_layer_types"].push_back(kHybridMlpTypes.at(static_cast<std::size_t>(layer.mlp)));
    if (layer.mixer == Mixer::gated_delta)
      nn::require_size(kMaker, "a gated delta layer's head_size", c.head_size, 256);
  }
  HEDDLE_REQUIRE(c.rope_theta > 0 && c.rope_theta < 1e38,
                 "{}: rope_theta must be finite and above 0, not {}", kMaker, c.rope_theta);
  for (const std::int32_t id : c.stop_ids) {
    HEDDLE_REQUIRE(id >= 0 && id < c.vocabulary_size,
                   "{}: the stop id {} is outside the vocabulary of {}", kMaker, id,
                   c.vocabulary_size);
  }
  return json;
}

}  // namespace

std::shared_ptr<Model> make_hybrid(const HybridConfig& config, const HybridOptions& options) {
  HEDDLE_REQUIRE(is_model_dtype(options.dtype), "{}: a model's dtype is f32, f16 or bf16, not {}",
                 kMaker, options.dtype);
  const nlohmann::json json = hybrid_settings(config);
  const Config own(kMaker, json);
  const StackSettings settings = read_hybrid(own);
  const ModelInfo info{
      config.vocabulary_size, config.context_length, config.stop_ids, {}, false, "hybrid"};
  return make_stack({.config = own,
                     .geometry = settings.geometry(),
                     .info = info,
                     .device = options.device ? *options.device : Device::best(),
                     .dtype = options.dtype,
                     .tied = false,
                     .origin = {.settings = json.dump()},
                     .is_new = true},
                    settings);
}

}  // namespace heddle::llm
