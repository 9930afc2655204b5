#include "llm/families/family.h"

#include <array>

#include "base/fail.h"

namespace heddle::llm {
namespace {

constexpr std::array kFamilies{&kGpt2,     &kLlama,  &kMistral,    &kQwen2,      &kQwen3,
                               &kQwen3Moe, &kQwen35, &kQwen35Text, &kDeepseekV4, &kHybrid};

/// Other architectures' options, each with the value that does nothing. Files carry many keys that
/// no model reads, so it would not do to refuse every key that a family leaves unread.
constexpr auto kForeignOptions =
    std::to_array<std::pair<const char*, double>>({{"alibi", 0},
                                                   {"attention_chunk_size", 0},
                                                   {"attention_multiplier", 0},
                                                   {"attn_logit_softcapping", 0},
                                                   {"clip_qkv", 0},
                                                   {"embedding_multiplier", 1},
                                                   {"final_logit_softcapping", 0},
                                                   {"kv_lora_rank", 0},
                                                   {"logit_scale", 1},
                                                   {"logits_scaling", 1},
                                                   {"no_rope_layers", 0},
                                                   {"parallel_attn", 0},
                                                   {"qk_layernorm", 0},
                                                   {"query_pre_attn_scalar", 0},
                                                   {"residual_multiplier", 1},
                                                   {"scale_depth", 0},
                                                   {"scale_emb", 1},
                                                   {"use_parallel_residual", 0},
                                                   {"use_qk_norm", 0}});

void refuse_foreign_options(const Config& config) {
  if (!config.flag("is_causal", true)) config.refuse("is_causal", "false", "only causal models");
  for (const std::string& key : config.child("auto_map").keys()) {
    if (key.starts_with("AutoModel"))
      config.refuse("setting", "auto_map", "no way to run a model's own Python code");
  }
  for (const auto& [key, neutral] : kForeignOptions) {
    if (!config.is_neutral(key, neutral)) config.refuse("setting", key, "no family that reads it");
  }
}

}  // namespace

const Family& find_family(const Config& config) {
  const std::vector<std::string> architectures = config.texts("architectures");
  const std::string type = config.text("model_type", "");
  HEDDLE_REQUIRE(!architectures.empty() || !type.empty(),
                 "{}: it has neither architectures nor model_type", config.path());
  std::vector<std::string_view> known;
  std::string unknown = architectures.empty() ? type : architectures[0];
  for (const Family* family : kFamilies) {
    known.push_back(family->architecture);
    if (!architectures.empty() && architectures[0] != family->architecture) continue;
    unknown = type;
    if (!type.empty() && type != family->model_type) continue;
    refuse_foreign_options(config);
    refuse_foreign_options(config.child("text_config"));
    return *family;
  }
  config.refuse("architecture", unknown, fmt::to_string(fmt::join(known, ", ")));
}

}  // namespace heddle::llm
