#include "llm/adapters/settings.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/files.h"
#include "base/text.h"
#include "io/ordered_json.h"
#include "io/quote.h"
#include "llm/adapters/places.h"

namespace heddle::llm {
namespace {

constexpr std::array kReadKeys{"peft_type",         "task_type",           "r",
                               "lora_alpha",        "lora_dropout",        "use_rslora",
                               "rank_pattern",      "alpha_pattern",       "target_modules",
                               "exclude_modules",   "layers_to_transform", "layers_pattern",
                               "init_lora_weights", "target_parameters",   "bias"};
/// These change nothing that stored matrices compute, or only beside an option that is refused.
constexpr std::array kIdleKeys{
    "base_model_name_or_path", "revision",       "auto_mapping",  "peft_version",
    "inference_mode",          "fan_in_fan_out", "megatron_core", "eva_config",
    "qalora_group_size"};
/// The others change the base's weights too, which the folder does not hold.
constexpr std::array kPlainStarts{"gaussian", "eva", "orthogonal"};
constexpr std::size_t kMostPatterns = 4096;

[[noreturn]] void refuse_option(const Config& config, std::string_view key,
                                const io::OrderedJson& value) {
  fail<UnsupportedError>(
      "{}: the option {} is not supported, and it is {}; Heddle has plain LoRA "
      "and rsLoRA on linear layers",
      config.path(), io::quote(key),
      io::quote(value.is_string() ? value.get<std::string>() : value.dump()));
}

void refuse_other_options(const Config& config, const io::OrderedJson& object) {
  HEDDLE_REQUIRE(config.has("peft_type"), "{}: peft_type is missing", config.path());
  for (const auto& [key, only] :
       {std::pair{"peft_type", "LORA"}, {"task_type", "CAUSAL_LM"}, {"bias", "none"}}) {
    if (config.text(key, only) != only) refuse_option(config, key, object.at(key));
  }
  const io::OrderedJson* start = io::find_member(object, "init_lora_weights");
  if (start != nullptr && !start->is_boolean() &&
      std::ranges::count(kPlainStarts, lowered(config.text("init_lora_weights", ""))) == 0)
    refuse_option(config, "init_lora_weights", *start);
  for (const auto& [key, value] : object.get_ref<const io::OrderedJson::object_t&>()) {
    const bool is_empty = value.is_string() ? value.get<std::string>().empty() : value.empty();
    if (is_empty || value == false) continue;
    if (std::ranges::count(kReadKeys, key) + std::ranges::count(kIdleKeys, key) == 0)
      refuse_option(config, key, value);
  }
}

}  // namespace

AdapterSettings::Choice AdapterSettings::Choice::read(const Config& config, const char* key,
                                                      bool is_pattern) {
  std::vector<std::string> texts = config.texts(key);
  if (!is_pattern) return {.ends = std::move(texts)};
  const std::string pattern = lowered(texts[0]) == kAllLinear ? "(?!lm_head$).*" : texts[0];
  return {.pattern =
              io::reading(config.path() + ": " + key, [&] { return LayerPattern(pattern); })};
}

bool AdapterSettings::Choice::has(std::string_view layer) const {
  return (pattern && pattern->matches(layer)) ||
         std::ranges::any_of(ends, [&](const auto& end) { return name_ends_with(layer, end); });
}

double AdapterSettings::ByLayer::of(std::string_view layer) const {
  for (const auto& [pattern, value] : exceptions) {
    if (pattern.matches(layer)) return value;
  }
  return usual;
}

AdapterSettings::AdapterSettings(const std::string& path) {
  const Config config = Config::read(path);
  // A `Config` forgets the order of the patterns.
  const std::string text = read_file(path);
  const io::OrderedJson object =
      io::reading(path, [&] { return io::parse_ordered_json(text.substr(text.find('{'))); });
  refuse_other_options(config, object);

  const auto read_choice = [&](const char* key) {
    return Choice::read(config, key, config.has(key) && object.at(key).is_string());
  };
  targeted_ = read_choice("target_modules");
  excluded_ = read_choice("exclude_modules");
  for (const std::string& parameter : config.texts("target_parameters")) {
    // That is another way to name a linear layer, and for some the only one. See save.cpp.
    if (!parameter.ends_with("_proj.weight")) refuse_option(config, "target_parameters", parameter);
    parameters_.ends.push_back(parameter.substr(0, parameter.rfind('.')));
  }
  HEDDLE_REQUIRE(targeted_.pattern || !targeted_.ends.empty() || !parameters_.ends.empty(),
                 "{}: target_modules is missing", path);
  blocks_ = config.ids("layers_to_transform");
  for (const std::string& list : config.texts("layers_pattern")) {
    if (list.empty()) continue;
    block_lists_.push_back(
        io::reading(path + ": layers_pattern", [&] { return LayerPattern(R"((.*\.)?)" + list); }));
  }

  const auto read_by_layer = [&](const char* usual_key, const char* key, const auto& number) {
    ByLayer values{number(config, usual_key)};
    const Config patterns = config.child(key);
    if (!config.has(key)) return values;
    HEDDLE_REQUIRE(object.at(key).size() <= kMostPatterns, "{}: {} has more than {} patterns", path,
                   key, kMostPatterns);
    for (const auto& item : object.at(key).items()) {
      const auto compile = [&] { return LayerPattern(R"((.*\.)?()" + item.key() + ")"); };
      const double value = number(patterns, item.key().c_str());
      values.exceptions.emplace_back(io::reading(path + ": " + key, compile), value);
    }
    return values;
  };
  // PEFT takes 8 for either where it is left out.
  ranks_ = read_by_layer("r", "rank_pattern", [](const Config& own, const char* key) {
    return static_cast<double>(own.size(key, 8));
  });
  alphas_ = read_by_layer("lora_alpha", "alpha_pattern",
                          [](const Config& own, const char* key) { return own.real(key, 8); });
  rslora_ = config.flag("use_rslora", false);
  dropout_ = config.real("lora_dropout", 0);
  HEDDLE_REQUIRE(dropout_ < 1, "{}: lora_dropout must be under 1, not {}", path, dropout_);
}

bool AdapterSettings::is_in_chosen_block(std::string_view layer) const {
  for (std::size_t dot = layer.find('.'); dot != layer.npos; dot = layer.find('.', dot + 1)) {
    std::int32_t block = 0;
    const auto [end, error] = std::from_chars(layer.data() + dot + 1, layer.end(), block);
    if (error != std::errc() || end == layer.end() || *end != '.') continue;
    const auto precedes = [&](const LayerPattern& list) {
      return list.matches(layer.substr(0, dot));
    };
    if (block_lists_.empty() || std::ranges::any_of(block_lists_, precedes))
      return std::ranges::count(blocks_, block) > 0;
  }
  return false;
}

// As in PEFT, the choice of blocks narrows only the ends of names, and nothing narrows parameters.
bool AdapterSettings::targets(std::string_view layer) const {
  if (parameters_.has(layer)) return true;
  return targeted_.has(layer) && !excluded_.has(layer) &&
         (blocks_.empty() || targeted_.pattern || std::ranges::count(targeted_.ends, layer) > 0 ||
          is_in_chosen_block(layer));
}

std::string AdapterSettings::pattern_key(std::string_view layer) const {
  return std::string(layer) + (parameters_.has(layer) ? ".weight" : "");
}

std::int64_t AdapterSettings::rank(std::string_view layer) const {
  return static_cast<std::int64_t>(ranks_.of(pattern_key(layer)));
}

nn::Lora AdapterSettings::lora(std::string_view layer) const {
  return {.alpha = alphas_.of(pattern_key(layer)), .rslora = rslora_, .dropout = dropout_};
}

}  // namespace heddle::llm
