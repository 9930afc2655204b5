// Mistral: Llama with a sliding window.
#include <algorithm>

#include "llm/parts/decoder.h"

namespace heddle::llm {
namespace {

DecoderSettings read_mistral(const Config& config) {
  if (config.has("layer_types")) config.refuse("setting", "layer_types", "one window for Mistral");
  DecoderSettings settings(config);
  std::ranges::fill(settings.windows, sliding_window(config));
  return settings;
}

}  // namespace

constexpr Family kMistral = decoder_family<read_mistral>("mistral", "MistralForCausalLM");

}  // namespace heddle::llm
