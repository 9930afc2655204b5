#include <heddle/llm/adapter.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "io/atomic_file.h"
#include "io/json.h"
#include "llm/adapters/places.h"

namespace heddle::llm {
namespace {

struct AdaptedLayer {
  NamedModule place;
  nn::Lora lora;
  /// PEFT is told of the layer's weight, and not of the layer.
  bool is_parameter = false;
};

/// The shortest end of the name that none of the `others` has.
std::string shortest_target(std::string_view name, const std::vector<std::string>& others) {
  for (std::size_t dot = name.rfind('.'); dot != name.npos; dot = name.rfind('.', dot - 1)) {
    const std::string_view end = name.substr(dot + 1);
    // PEFT would take a bare number for a block.
    const bool is_number = end.find_first_not_of("0123456789") == end.npos;
    const auto has_end = [&](const std::string& other) { return name_ends_with(other, end); };
    if (!is_number && std::ranges::none_of(others, has_end)) return std::string(end);
  }
  return std::string(name);
}

/// Some readers want an integer.
io::Json alpha_as_json(double alpha) {
  const bool is_whole = alpha == std::trunc(alpha) && std::abs(alpha) < 1e15;
  return is_whole ? io::Json(static_cast<std::int64_t>(alpha)) : io::Json(alpha);
}

/// The first layer's settings are the folder's, and other layers' are its exceptions.
void describe_scales(const std::vector<AdaptedLayer>& layers, io::Json& config) {
  const nn::Lora& usual = layers[0].lora;
  config["r"] = usual.down.size(0);
  config["lora_alpha"] = alpha_as_json(usual.alpha);
  config["use_rslora"] = usual.rslora;
  config["rank_pattern"] = config["alpha_pattern"] = io::Json::object();
  for (const auto& [place, lora, is_parameter] : layers) {
    // That matches in a model with images and in one without.
    const std::string key =
        place.name.substr(place.name.starts_with(kNestedBody) ? kNestedBody.size() : 0) +
        (is_parameter ? ".weight" : "");
    const std::int64_t rank = lora.down.size(0);
    const double root = std::sqrt(static_cast<double>(rank));
    const double alpha = lora.rslora == usual.rslora ? lora.alpha
                         : lora.rslora               ? lora.alpha * root
                                                     : lora.alpha / root;
    if (rank != usual.down.size(0)) config["rank_pattern"][key] = rank;
    if (alpha != usual.alpha) config["alpha_pattern"][key] = alpha_as_json(alpha);
  }
}

void describe_targets(const std::vector<AdaptedLayer>& layers,
                      const std::vector<std::string>& others, io::Json& config) {
  std::set<std::string> modules;
  std::set<std::string> parameters;
  for (const auto& [place, lora, is_parameter] : layers) {
    if (is_parameter) {
      parameters.insert(place.name + ".weight");
    } else {
      modules.insert(shortest_target(place.name, others));
    }
  }
  config["target_modules"] = modules;
  if (!parameters.empty()) config["target_parameters"] = parameters;
  // PEFT has no dropout for parameters.
  config["lora_dropout"] = parameters.empty() ? layers[0].lora.dropout : 0.0;
  config["fan_in_fan_out"] = layers[0].place.linear()->is_transposed();
}

void require_frozen_base(const Model& model) {
  for (const auto& [name, parameter] : model.named_parameters()) {
    HEDDLE_REQUIRE(
        !parameter.requires_grad() || name.ends_with(kDownSuffix) || name.ends_with(kUpSuffix),
        "save_adapter: {} is being trained, and an adapter has no place for it; `save` the whole "
        "model, or freeze it to leave it out",
        name);
  }
}

}  // namespace

void save_adapter(const Model& model, const std::string& folder) {
  const NoGrad untaped;
  std::vector<AdaptedLayer> layers;
  std::vector<std::string> others;
  NamedTensors matrices;
  for (const NamedModule& place : named_modules(model)) {
    const auto lora = place.linear() != nullptr ? place.linear()->lora() : std::nullopt;
    if (!lora) {
      others.push_back(place.name);
      continue;
    }
    layers.push_back({place, *lora});
    const std::string name = std::string(kPeftPrefix) + place.name;
    matrices.emplace_back(name + std::string(kDownSuffix), place.to_stored(lora->down));
    matrices.emplace_back(name + std::string(kUpSuffix), lora->up);
  }
  HEDDLE_REQUIRE(!layers.empty(), "save_adapter: the model has no LoRA; see add_lora");
  require_frozen_base(model);
  // In a model with experts, PEFT takes a module of an MLP's name for all the experts' weights.
  const auto is_experts = [](const std::string& name) { return name.ends_with(".experts"); };
  if (std::ranges::any_of(others, is_experts)) {
    for (AdaptedLayer& layer : layers)
      layer.is_parameter = layer.place.name.find(".mlp.") != std::string::npos;
  }

  io::Json config{{"peft_type", "LORA"},
                  {"task_type", "CAUSAL_LM"},
                  {"base_model_name_or_path", model.info().name},
                  {"inference_mode", true},
                  {"bias", "none"}};
  describe_scales(layers, config);
  describe_targets(layers, others, config);

  std::error_code error;
  const std::filesystem::path path = folder;
  std::filesystem::create_directories(path, error);
  if (error) fail<IoError>("save_adapter: cannot make the folder {}: {}", folder, error.message());
  // The settings take their name last, so a failure on the way leaves an earlier adapter whole.
  io::AtomicFile settings(path / kAdapterConfigFile);
  settings.write(config.dump(2, ' ', false, io::Json::error_handler_t::replace) + "\n");
  io::save(path / kAdapterWeightsFile, matrices, {{"format", "pt"}});
  settings.commit();
}

}  // namespace heddle::llm
