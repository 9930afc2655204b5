// How GGUF files spell what transformers' checkpoints have, for reading and for writing them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace heddle::llm {

struct GgufArchitecture {
  std::string_view name;
  std::string_view model_type;
  std::string_view architecture;
  /// Whether RoPE turns neighbours, where transformers turns the halves of a head.
  bool turns_neighbours = false;
  bool has_experts = false;
  /// Whether it has gated delta layers.
  bool is_hybrid = false;
};

inline constexpr auto kGgufArchitectures = std::to_array<GgufArchitecture>({
    {"llama", "llama", "LlamaForCausalLM", true},
    {"llama", "mistral", "MistralForCausalLM", true},
    {"qwen2", "qwen2", "Qwen2ForCausalLM"},
    {"qwen3", "qwen3", "Qwen3ForCausalLM"},
    {"qwen3moe", "qwen3_moe", "Qwen3MoeForCausalLM", false, true},
    {"qwen35", "qwen3_5_text", "Qwen3_5ForCausalLM", false, false, true},
});

/// One thing's two names.
struct Spellings {
  const char* gguf;
  const char* transformers;
};

// GGUF's keys follow the architecture's name and a dot.
inline constexpr auto kGgufSizes = std::to_array<Spellings>({
    {"block_count", "num_hidden_layers"},
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"feed_forward_length", "intermediate_size"},
    {"attention.head_count", "num_attention_heads"},
});
inline constexpr auto kGgufExpertSizes = std::to_array<Spellings>({
    {"expert_count", "num_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
});
inline constexpr auto kGgufYarnNumbers = std::to_array<Spellings>({
    {"rope.scaling.yarn_attn_factor", "attention_factor"},
    {"rope.scaling.yarn_beta_fast", "beta_fast"},
    {"rope.scaling.yarn_beta_slow", "beta_slow"},
});
/// Whole keys, and those of `generation_config.json`.
inline constexpr auto kGgufSampling = std::to_array<Spellings>({
    {"general.sampling.temp", "temperature"},
    {"general.sampling.top_k", "top_k"},
    {"general.sampling.top_p", "top_p"},
    {"general.sampling.min_p", "min_p"},
    {"general.sampling.penalty_repeat", "repetition_penalty"},
});

/// f32 [head size / 2], by which RoPE's frequencies are divided.
inline constexpr const char* kGgufRopeDivisors = "rope_freqs.weight";

// Each gives nothing for a name that the other side lacks. A layer's stack of experts' matrices is
// "model.layers.N.mlp.experts.gate.weight", or "up" or "down".
std::optional<std::string> name_from_gguf(const std::string& name);
std::optional<std::string> name_in_gguf(const std::string& name);

/// For such a stack: the name of the experts, and "gate", "up" or "down".
std::optional<std::pair<std::string, std::string>> split_expert_stack(const std::string& name);

/// Whether RoPE turns the rows of the weight with transformers' `name`.
bool is_turned(const std::string& name);
/// The order for `pick_rows` that takes such rows from GGUF to transformers, or else back.
std::vector<std::int64_t> turned_rows(std::int64_t rows, std::int64_t head_size, bool from_gguf);

}  // namespace heddle::llm
