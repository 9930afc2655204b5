#include "llm/weights/gguf_names.h"

#include <span>

namespace heddle::llm {
namespace {

constexpr Spellings kLayerStart{"blk.", "model.layers."};

constexpr auto kOuterModules = std::to_array<Spellings>({
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
});

constexpr auto kLayerModules = std::to_array<Spellings>({
    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_output", "self_attn.o_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"ffn_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
    {"ffn_gate_inp", "mlp.gate"},
    {"ffn_gate_exps", "mlp.experts.gate"},
    {"ffn_up_exps", "mlp.experts.up"},
    {"ffn_down_exps", "mlp.experts.down"},
    {"post_attention_norm", "post_attention_layernorm"},
    {"attn_qkv", "linear_attn.in_proj_qkv"},
    {"attn_gate", "linear_attn.in_proj_z"},
    {"attn_qkv_gate", "linear_attn.in_proj_qkvz"},
    {"ssm_beta", "linear_attn.in_proj_b"},
    {"ssm_alpha", "linear_attn.in_proj_a"},
    {"ssm_beta_alpha", "linear_attn.in_proj_ba"},
    {"ssm_conv1d", "linear_attn.conv1d"},
    {"ssm_norm", "linear_attn.norm"},
    {"ssm_out", "linear_attn.out_proj"},
    // These are whole tensors' names.
    {"ssm_a", "linear_attn.A_log"},
    {"ssm_dt.bias", "linear_attn.dt_bias"},
});

using Side = const char* Spellings::*;

std::optional<std::string> respell(std::string_view name, Side from, Side to) {
  const bool is_in_layer = name.starts_with(kLayerStart.*from);
  std::string start;
  if (is_in_layer) {
    name.remove_prefix(std::string_view(kLayerStart.*from).size());
    const std::string_view number = name.substr(0, name.find('.') + 1);
    start = std::string(kLayerStart.*to).append(number);
    name.remove_prefix(number.size());
  }
  using Modules = std::span<const Spellings>;
  for (const Spellings& module : is_in_layer ? Modules(kLayerModules) : Modules(kOuterModules)) {
    if (!name.starts_with(module.*from)) continue;
    const std::string_view ending = name.substr(std::string_view(module.*from).size());
    if (ending.empty() || ending == ".weight" || ending == ".bias")
      return start.append(module.*to).append(ending);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> name_from_gguf(const std::string& name) {
  return respell(name, &Spellings::gguf, &Spellings::transformers);
}

std::optional<std::string> name_in_gguf(const std::string& name) {
  return respell(name, &Spellings::transformers, &Spellings::gguf);
}

std::optional<std::pair<std::string, std::string>> split_expert_stack(const std::string& name) {
  for (const std::string part : {"gate", "up", "down"}) {
    const std::string ending = "." + part + ".weight";
    if (name.ends_with(".experts" + ending))
      return std::pair(name.substr(0, name.size() - ending.size()), part);
  }
  return std::nullopt;
}

bool is_turned(const std::string& name) {
  return name.find(".q_proj.") != name.npos || name.find(".k_proj.") != name.npos;
}

std::vector<std::int64_t> turned_rows(std::int64_t rows, std::int64_t head_size, bool from_gguf) {
  const std::int64_t half = head_size / 2;
  std::vector<std::int64_t> order(rows);
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t i = row % head_size;
    order[row] = row - i + (from_gguf ? i % half * 2 + i / half : i % 2 * half + i / 2);
  }
  return order;
}

}  // namespace heddle::llm
