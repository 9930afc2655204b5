// Each step is in f32, as transformers' is: a late position multiplies any difference in rounding.
#include "llm/rope.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/fail.h"

namespace heddle::llm {
namespace {

constexpr std::int64_t kLongestContext = 1 << 29;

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

/// Slows the waves that turn few times in the original context, and sharpens attention.
void scale_as_yarn(Rope& result, const Config& config, const Config& rope, double theta) {
  const char* const key = "original_max_position_embeddings";
  const auto stated = static_cast<double>(result.context_length);
  const double original = positive(config.has(key) ? config : rope, key, stated);
  const double factor = positive(rope, "factor", stated / original);
  const auto gain = [&](double scale) {
    return factor <= 1 ? 1 : 0.1 * scale * std::log(factor) + 1;
  };
  const double own = rope.real("mscale", 0);
  const double all = rope.real("mscale_all_dim", 0);
  result.gain =
      positive(rope, "attention_factor", own > 0 && all > 0 ? gain(own) / gain(all) : gain(1));
  result.context_length =
      static_cast<std::int64_t>(std::clamp<double>(original * factor, stated, kLongestContext));

  const auto size = static_cast<double>(2 * result.frequencies.size());
  const auto pair_that_turns = [&](const char* name, double usual) {
    const double turns = rope.real(name, 0) > 0 ? rope.real(name) : usual;
    return size * std::log(original / (turns * 2 * std::numbers::pi)) / (2 * std::log(theta));
  };
  const bool rounds = rope.flag("truncate", true);
  const double fast = pair_that_turns("beta_fast", 32);
  const double slow = pair_that_turns("beta_slow", 1);
  const double low = std::max(rounds ? std::floor(fast) : fast, 0.0);
  const double high = std::min(rounds ? std::ceil(slow) : slow, size - 1);
  for (double pair = 0; float& frequency : result.frequencies) {
    const auto blend = static_cast<float>(
        std::clamp((pair++ - low) / (high == low ? 1e-3 : high - low), 0.0, 1.0));
    frequency = frequency / static_cast<float>(factor) * blend + frequency * (1 - blend);
  }
}

/// Time, height and width take the pairs in turn, until the last two have had their sections.
std::vector<std::int32_t> interleaved_axes(const Config& rope, std::int64_t pairs) {
  if (!rope.flag("mrope_interleaved", true)) rope.refuse("mrope_interleaved", "false", "only true");
  const std::vector sections =
      rope.has("mrope_section") ? rope.ids("mrope_section") : std::vector{11, 11, 10};
  HEDDLE_REQUIRE(sections.size() == 3 && std::ranges::min(sections) >= 0,
                 "{}: mrope_section must have three counts", rope.path());
  std::vector<std::int32_t> axes(pairs);
  for (std::int32_t i = 0; i < pairs; ++i) axes[i] = i / 3 < sections[i % 3] ? i % 3 : 0;
  return axes;
}

void refuse_unknown_settings(const Config& rope, bool is_multimodal) {
  // "finetuned" is in the first YaRN checkpoints, and changes nothing.
  constexpr std::array kKnown{"attention_factor",
                              "beta_fast",
                              "beta_slow",
                              "factor",
                              "finetuned",
                              "high_freq_factor",
                              "low_freq_factor",
                              "mscale",
                              "mscale_all_dim",
                              "original_max_position_embeddings",
                              "partial_rotary_factor",
                              "rope_theta",
                              "rope_type",
                              "truncate",
                              "type"};
  for (const std::string& key : rope.keys()) {
    const bool is_its_own = is_multimodal && (key == "mrope_section" || key == "mrope_interleaved");
    if (!is_its_own && std::ranges::count(kKnown, key) == 0)
      rope.refuse("RoPE setting", key, fmt::to_string(fmt::join(kKnown, ", ")));
  }
}

}  // namespace

Config Rope::settings(const Config& config) {
  const Config older = config.child("rope_scaling");
  return older.keys().empty() ? config.child("rope_parameters") : older;
}

Rope::Rope(const Config& config, std::int64_t head_size, bool is_multimodal)
    : context_length(config.size("max_position_embeddings", 2048, kLongestContext)) {
  const Config rope = settings(config);
  const double part = rope.real("partial_rotary_factor",
                                config.real("partial_rotary_factor", is_multimodal ? 0.25 : 1));
  if (part > 1 || (part != 1 && !is_multimodal))
    config.refuse("partial_rotary_factor", fmt::to_string(part), "only 1");
  if (config.flag("rope_interleaved", false))
    config.refuse("setting", "rope_interleaved", "only RoPE on the halves of a head");
  const auto size = static_cast<std::int64_t>(static_cast<double>(head_size) * part);
  find_frequencies(config, rope, size,
                   positive(rope, "rope_theta", config.real("rope_theta", 10000)));
  refuse_unknown_settings(rope, is_multimodal);
  if (is_multimodal) axes = interleaved_axes(rope, size / 2);
}

Rope::Rope(const Config& config, const Config& rope, std::int64_t size, double theta)
    : context_length(config.size("max_position_embeddings", 1 << 20, kLongestContext)) {
  HEDDLE_REQUIRE(static_cast<float>(theta) > 0, "{}: RoPE's theta must be above 0", config.path());
  find_frequencies(config, rope, size, static_cast<float>(theta));
  refuse_unknown_settings(rope, false);
}

void Rope::find_frequencies(const Config& config, const Config& rope, std::int64_t size,
                            float theta) {
  HEDDLE_REQUIRE(size > 0 && size % 2 == 0, "{}: RoPE needs an even head size, not {}",
                 config.path(), size);

  for (std::int64_t i = 0; i < size; i += 2)
    frequencies.push_back(1 / std::pow(theta, static_cast<float>(i) / static_cast<float>(size)));
  const std::string type = rope.text("rope_type", rope.text("type", "default"));
  if (type == "linear") {
    for (float& frequency : frequencies) frequency /= positive(rope, "factor");
  } else if (type == "llama3") {
    scale_as_llama3(frequencies, config, rope);
  } else if (type == "yarn") {
    scale_as_yarn(*this, config, rope, theta);
  } else if (type != "default") {
    config.refuse("RoPE type", type, "default, linear, llama3 and yarn");
  }
}

}  // namespace heddle::llm
