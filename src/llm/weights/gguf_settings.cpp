#include "llm/weights/gguf_settings.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "io/json.h"
#include "llm/parts/delta_net.h"
#include "llm/tokenizer/gguf.h"

namespace heddle::llm {

using io::Json;

namespace {

Json parse_leniently(const std::string& text) {
  try {
    return io::parse_json(text, "");
  } catch (const ValueError&) {
    return text;
  }
}

/// Notes which of an architecture's keys are asked for, so that the others can be refused.
class ArchitectureKeys {
 public:
  ArchitectureKeys(const Config& keys, std::string_view name)
      : keys_(keys), prefix_(std::string(name) + ".") {}

  /// The whole key.
  const char* operator()(const char* key) { return asked_.insert(prefix_ + key).first->c_str(); }

  void refuse_others() const {
    for (const std::string& key : keys_.keys()) {
      // The second kind says that the weights are stored in a rotated basis.
      if ((key.starts_with(prefix_) && !asked_.contains(key)) || key.starts_with("prism.hadamard."))
        keys_.refuse("GGUF key", key, "no use for it, and it may change the model's results");
    }
  }

  void require(const char* key, double only) {
    const double given = keys_.real((*this)(key), only);
    if (given != only)
      keys_.refuse(prefix_ + key, fmt::to_string(given), fmt::format("only {}", only));
  }

 private:
  const Config& keys_;
  std::string prefix_;
  std::set<std::string> asked_;
};

Json read_gguf_rope(const Config& keys, ArchitectureKeys& key) {
  Json rope{{"rope_theta", keys.real(key("rope.freq_base"), 10000)}};
  const std::string type = keys.text(key("rope.scaling.type"), "linear");
  if (type != "none" && type != "linear" && type != "yarn")
    keys.refuse("rope.scaling.type", type, "none, linear and yarn");
  const double factor =
      keys.real(key("rope.scaling.factor"), keys.real(key("rope.scale_linear"), 0));
  const std::int64_t original = keys.count(key("rope.scaling.original_context_length"), 0);
  key("rope.scaling.finetuned");
  key.require("rope.scaling.attn_factor", 1);
  if (type == "none" || factor == 0) return rope;
  rope.update({{"rope_type", type}, {"factor", factor}});
  if (type != "yarn") return rope;
  key.require("rope.scaling.yarn_ext_factor", 1);
  if (original > 0) rope["original_max_position_embeddings"] = original;
  rope["truncate"] = keys.flag(key("rope.scaling.yarn_truncate"), true);
  for (const auto& [gguf, own] : kGgufYarnNumbers) {
    if (keys.has(key(gguf))) rope[own] = keys.real(key(gguf));
  }
  return rope;
}

std::vector<std::int32_t> read_gguf_stops(const Config& keys, const io::Checkpoint& file) {
  std::vector<std::int32_t> ids;
  for (const char* key : {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                          "tokenizer.ggml.eom_token_id"})
    std::ranges::copy(keys.ids(key), std::back_inserter(ids));
  const auto list = [&](const char* key) {
    return file.metadata().contains(key) ? parse_leniently(file.metadata().at(key)) : Json();
  };
  const Json tokens = list("tokenizer.ggml.tokens");
  const Json types = list("tokenizer.ggml.token_type");
  for (std::size_t id = 0; tokens.is_array() && id < tokens.size(); ++id) {
    const bool is_control = types.is_array() && id < types.size() &&
                            types[id] == static_cast<int>(GgufTokenType::control);
    if (tokens[id].is_string() &&
        is_gguf_stop_text(tokens[id].get_ref<const std::string&>(), is_control))
      ids.push_back(static_cast<std::int32_t>(id));
  }
  return ids;
}

void refuse_other_sampling(const Config& keys) {
  const auto require = [&](const char* key, double neutral) {
    if (!keys.is_neutral(key, neutral))
      keys.refuse("GGUF key", key, "temp, top_k, top_p, min_p and penalty_repeat");
  };
  require("general.sampling.mirostat", 0);
  require("general.sampling.xtc_probability", 0);
  require("general.sampling.sequence", 0);
  if (keys.real("general.sampling.penalty_repeat", 1) != 1)
    require("general.sampling.penalty_last_n", -1);
}

Json read_gguf_hybrid(const Config& keys, ArchitectureKeys& key,
                      const std::map<std::string, io::Checkpoint>& file_of) {
  // The last layers may be for guessing further tokens.
  const std::int64_t layers =
      keys.size(key("block_count"), {}, 1024) - keys.count(key("nextn_predict_layers"), 0);
  const std::int64_t heads = keys.size(key("ssm.time_step_rank"));
  Json config{{"num_hidden_layers", layers},
              {"linear_conv_kernel_dim", keys.size(key("ssm.conv_kernel"))},
              {"linear_key_head_dim", keys.size(key("ssm.state_size"))},
              {"linear_num_key_heads", keys.size(key("ssm.group_count"))},
              {"linear_num_value_heads", heads},
              {"linear_value_head_dim", keys.size(key("ssm.inner_size")) / heads},
              {DeltaSettings::kDealtOutputKey, true}};
  // The tensors tell the kinds of layers apart, as these keys do.
  for (const char* told : {"full_attention_interval", "attention.recurrent_layers"}) key(told);
  for (std::int64_t i = 0; i < layers; ++i) {
    const bool is_linear = file_of.contains(fmt::format("blk.{}.ssm_out.weight", i));
    config["layer_types"].push_back(is_linear ? "linear_attention" : "full_attention");
  }
  return config;
}

}  // namespace

Config gguf_keys(const std::string& path, const io::Checkpoint& file) {
  Json keys = Json::object();
  for (const auto& [key, text] : file.metadata()) {
    if (!key.starts_with("tokenizer.") || key.ends_with("_token_id"))
      keys[key] = parse_leniently(text);
  }
  return {path, std::move(keys)};
}

const GgufArchitecture& gguf_architecture(const Config& keys) {
  if (const std::string type = keys.text("general.type", "model"); type != "model")
    keys.refuse("general.type", type, "only models");
  HEDDLE_REQUIRE(keys.has("general.architecture"), "{}: general.architecture is missing",
                 keys.path());
  const std::string name = keys.text("general.architecture", "");
  const auto* found = std::ranges::find(kGgufArchitectures, name, &GgufArchitecture::name);
  if (found != kGgufArchitectures.end()) return *found;
  std::set<std::string_view> known;
  for (const GgufArchitecture& each : kGgufArchitectures) known.insert(each.name);
  keys.refuse("GGUF architecture", name, fmt::to_string(fmt::join(known, ", ")));
}

Config gguf_config(const Config& keys, const std::map<std::string, io::Checkpoint>& file_of) {
  const GgufArchitecture& architecture = gguf_architecture(keys);
  ArchitectureKeys key(keys, architecture.name);
  const std::string table = "token_embd.weight";
  HEDDLE_REQUIRE(file_of.contains(table) && file_of.at(table).info(table).shape.size() == 2,
                 "{}: it has no matrix {}", keys.path(), table);
  Json config{{"model_type", architecture.model_type},
              {"vocab_size", keys.size(key("vocab_size"), file_of.at(table).info(table).shape[0])},
              {"rms_norm_eps", keys.real(key("attention.layer_norm_rms_epsilon"))},
              {"rope_parameters", read_gguf_rope(keys, key)},
              {"tie_word_embeddings", !file_of.contains("output.weight")},
              {"attention_bias", file_of.contains("blk.0.attn_output.bias")},
              {"mlp_bias", file_of.contains("blk.0.ffn_down.bias")}};
  for (const auto& [gguf, own] : kGgufSizes) config[own] = keys.size(key(gguf), {}, 1 << 29);
  const std::int64_t heads = config["num_attention_heads"];
  const std::int64_t head_size =
      keys.size(key("attention.key_length"), config["hidden_size"].get<std::int64_t>() / heads);
  config["head_dim"] = head_size;
  config["num_key_value_heads"] = keys.size(key("attention.head_count_kv"), heads);
  key.require("attention.value_length", static_cast<double>(head_size));
  if (architecture.is_hybrid) {
    config.update(read_gguf_hybrid(keys, key, file_of));
    // Text has one place on every axis, so their sections make no difference.
    key("rope.dimension_sections");
    config["partial_rotary_factor"] =
        keys.real(key("rope.dimension_count")) / static_cast<double>(head_size);
  } else {
    key.require("rope.dimension_count", static_cast<double>(head_size));
  }
  if (architecture.has_experts) {
    for (const auto& [gguf, own] : kGgufExpertSizes) config[own] = keys.size(key(gguf));
    config["norm_topk_prob"] = true;
    key.require("expert_shared_feed_forward_length", 0);
  } else {
    key.require("expert_count", 0);
    key.require("expert_used_count", 0);
  }
  const std::int64_t window = keys.count(key("attention.sliding_window"), 0);
  if (window > 0 && window < config["max_position_embeddings"]) {
    if (architecture.name != "llama") key.require("attention.sliding_window", 0);
    config.update({{"model_type", "mistral"}, {"sliding_window", window}});
  }
  if (!keys.flag(key("attention.causal"), true))
    keys.refuse("GGUF setting", "attention.causal: false", "only causal attention");
  // These change nothing that is generated.
  for (const char* idle : {"pooling_type", "tensor_data_layout"}) key(idle);
  key.refuse_others();
  return {keys.path(), std::move(config)};
}

Config gguf_generation(const Config& keys, const io::Checkpoint& file) {
  refuse_other_sampling(keys);
  Json generation{{"eos_token_id", read_gguf_stops(keys, file)}};
  for (const auto& [gguf, own] : kGgufSampling) {
    if (!keys.has(gguf)) continue;
    if (own != std::string_view("repetition_penalty")) generation["do_sample"] = true;
    // A top-k of -1 is none.
    const bool is_count = own == std::string_view("top_k");
    if (is_count && keys.ids(gguf) == std::vector{-1}) continue;
    generation[own] = is_count ? Json(keys.count(gguf, 0)) : Json(keys.real(gguf));
  }
  return {keys.path(), std::move(generation)};
}

}  // namespace heddle::llm
