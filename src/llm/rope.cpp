// Each step is in f32, as transformers' is: a late position multiplies any difference in rounding.
#include "llm/rope.h"

#include <cmath>
#include <numbers>

#include "base/fail.h"

namespace heddle::llm {
namespace {

float positive(const Config& config, const char* key, std::optional<double> fallback = {}) {
  const auto value = static_cast<float>(config.real(key, fallback));
  HEDDLE_REQUIRE(value > 0, "{}: {} must be above 0", config.path(), key);
  return value;
}

/// Slows the long waves by the factor, keeps the short ones, and blends those between.
void scale_as_llama3(std::vector<float>& frequencies, const Config& config, const Config& rope) {
  const float factor = positive(rope, "factor");
  const float low = positive(rope, "low_freq_factor");
  const float high = positive(rope, "high_freq_factor");
  const char* const key = "original_max_position_embeddings";
  const float context =
      positive(config.has(key) ? config : rope, key, config.real("max_position_embeddings", 0));
  for (float& frequency : frequencies) {
    const float wavelength = 2 * std::numbers::pi_v<float> / frequency;
    if (wavelength > context / low) {
      frequency /= factor;
    } else if (wavelength >= context / high && high > low) {
      const float blend = (context / wavelength - low) / (high - low);
      frequency = (1 - blend) * frequency / factor + blend * frequency;
    }
  }
}

}  // namespace

std::vector<float> rope_frequencies(const Config& config, std::int64_t head_size) {
  const Config rope = config.child(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const double part = rope.real("partial_rotary_factor", config.real("partial_rotary_factor", 1));
  if (part != 1) config.refuse("partial_rotary_factor", fmt::to_string(part), "only 1");
  if (config.flag("rope_interleaved", false))
    config.refuse("setting", "rope_interleaved", "only RoPE on the halves of a head");

  const float theta = positive(rope, "rope_theta", config.real("rope_theta", 10000));
  std::vector<float> frequencies;
  for (std::int64_t i = 0; i < head_size; i += 2) {
    frequencies.push_back(1 /
                          std::pow(theta, static_cast<float>(i) / static_cast<float>(head_size)));
  }
  const std::string type = rope.text("rope_type", rope.text("type", "default"));
  if (type == "linear") {
    for (float& frequency : frequencies) frequency /= positive(rope, "factor");
  } else if (type == "llama3") {
    scale_as_llama3(frequencies, config, rope);
  } else if (type != "default") {
    config.refuse("RoPE type", type, "default, linear and llama3");
  }
  return frequencies;
}

}  // namespace heddle::llm
