// Llama 2 and 3, and SmolLM2.
#include "llm/parts/decoder.h"

namespace heddle::llm {
namespace {

DecoderSettings read_llama(const Config& config) {
  DecoderSettings settings(config);
  settings.qkv_bias = settings.output_bias = config.flag("attention_bias", false);
  settings.mlp_bias = config.flag("mlp_bias", false);
  return settings;
}

}  // namespace

constexpr Family kLlama = decoder_family<read_llama>("llama", "LlamaForCausalLM");

}  // namespace heddle::llm
