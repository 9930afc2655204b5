#include "llm/families/deepseek_v4_names.h"

#include <array>

namespace heddle::llm {
namespace {

using Renaming = std::pair<std::string_view, std::string_view>;

constexpr auto kWholeNames = std::to_array<Renaming>({{"embed.weight", "embed_tokens.weight"},
                                                      {"hc_head_fn", "hc_head.hc_fn"},
                                                      {"hc_head_base", "hc_head.hc_base"},
                                                      {"hc_head_scale", "hc_head.hc_scale"}});

/// Within a layer, in this order. A name is given a dot at its end first.
constexpr auto kNameParts =
    std::to_array<Renaming>({{".attn.", ".self_attn."},
                             {".ffn.", ".mlp."},
                             {".attn_norm.", ".input_layernorm."},
                             {".ffn_norm.", ".post_attention_layernorm."},
                             {".hc_attn_", ".attn_hc."},
                             {".hc_ffn_", ".ffn_hc."},
                             {".attn_sink.", ".sinks."},
                             {".indexer.compressor.", ".compressor.indexer."},
                             {".indexer.weights_proj.", ".compressor.indexer.scorer.weights_proj."},
                             {".indexer.wq_b.", ".compressor.indexer.q_b_proj."},
                             {".norm.", ".kv_norm."},
                             {".ape.", ".position_bias."},
                             {".wq_a.", ".q_a_proj."},
                             {".wq_b.", ".q_b_proj."},
                             {".q_norm.", ".q_a_norm."},
                             {".wkv.", ".kv_proj."},
                             {".wgate.", ".gate_proj."},
                             {".wo_a.", ".o_a_proj."},
                             {".wo_b.", ".o_b_proj."},
                             {".gate.bias.", ".gate.e_score_correction_bias."}});

constexpr auto kExpertParts = std::to_array<Renaming>(
    {{".w1.", ".gate_proj."}, {".w2.", ".down_proj."}, {".w3.", ".up_proj."}});

void replace_part(std::string& name, std::string_view from, std::string_view to) {
  if (const std::size_t at = name.find(from); at != std::string::npos)
    name.replace(at, from.size(), to);
}

}  // namespace

std::string from_deepseek_name(const std::string& stored) {
  constexpr std::string_view kBody = "model.";
  std::string name = stored.substr(stored.starts_with(kBody) ? kBody.size() : 0);
  if (name == "head.weight" || name == "lm_head.weight") return "lm_head.weight";
  // These layers predict later tokens.
  if (name.starts_with("mtp.") || name.find(".mtp.") != std::string::npos) return "";
  for (const auto& [from, to] : kWholeNames) {
    if (name == from) name = to;
  }
  if (name.starts_with("layers.")) {
    name += '.';
    for (const auto& [from, to] : kNameParts) replace_part(name, from, to);
    for (const auto& [from, to] : kExpertParts) replace_part(name, from, to);
    name.pop_back();
  }
  return std::string(kBody) + name;
}

std::string to_deepseek_name(const std::string& name) {
  std::string stored = name;
  if (name.find(".experts.") == std::string::npos) return stored;
  for (const auto& [theirs, ours] : kExpertParts) replace_part(stored, ours, theirs);
  return stored;
}

}  // namespace heddle::llm
