// Qwen2 and 2.5 have biases on their queries, keys and values. Qwen3 has norms on the first two.
#include "llm/parts/decoder.h"

namespace heddle::llm {
namespace {

void read_qwen_windows(DecoderSettings& settings, const Config& config) {
  if (config.has("dual_chunk_attention_config"))
    config.refuse("setting", "dual_chunk_attention_config", "only plain and sliding attention");
  const auto window =
      config.flag("use_sliding_window", false) ? sliding_window(config) : std::nullopt;
  const std::vector<bool> slides = layer_types(config, settings.layers, "sliding_attention");
  for (std::int64_t i = 0; i < settings.layers; ++i) {
    if (slides.empty() ? i >= config.count("max_window_layers", 28) : slides[i])
      settings.windows[i] = window;
  }
}

DecoderSettings read_qwen2(const Config& config) {
  DecoderSettings settings(config);
  settings.qkv_bias = true;
  read_qwen_windows(settings, config);
  return settings;
}

DecoderSettings read_qwen3(const Config& config) {
  DecoderSettings settings(config, 128);
  settings.qkv_bias = settings.output_bias = config.flag("attention_bias", false);
  settings.head_norms = true;
  read_qwen_windows(settings, config);
  return settings;
}

}  // namespace

constexpr Family kQwen2 = decoder_family<read_qwen2>("qwen2", "Qwen2ForCausalLM");
constexpr Family kQwen3 = decoder_family<read_qwen3>("qwen3", "Qwen3ForCausalLM");

}  // namespace heddle::llm
