#include "llm/weights/gguf_model.h"

#include <algorithm>
#include <cctype>
#include <ranges>
#include <set>

#include "base/fail.h"
#include "io/json.h"
#include "io/quote.h"

namespace heddle::llm {

using io::Json;

namespace {

// A file names one stop token of each kind, and leaves the others to be known by their text.
constexpr std::array kStopTexts{"</s>",       "<|im_end|>",    "<|eot_id|>",
                                "<|eom_id|>", "<|endoftext|>", "<|end_of_text|>"};
constexpr int kControlToken = 3;

Json parse_leniently(const std::string& text) {
  try {
    return io::parse_json(text, "");
  } catch (const ValueError&) {
    return text;
  }
}

Config read_keys(const std::string& path, const io::Checkpoint& file) {
  Json keys = Json::object();
  for (const auto& [key, text] : file.metadata()) {
    if (!key.starts_with("tokenizer.") || key.ends_with("_token_id"))
      keys[key] = parse_leniently(text);
  }
  return {path, std::move(keys)};
}

const GgufArchitecture& find_architecture(const Config& keys) {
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
  if (!tokens.is_array() || !types.is_array()) return ids;
  for (std::size_t id = 0; id < std::min(tokens.size(), types.size()); ++id) {
    const auto is_it = [&](const char* text) { return tokens[id] == text; };
    if (types[id] == kControlToken && std::ranges::any_of(kStopTexts, is_it))
      ids.push_back(static_cast<std::int32_t>(id));
  }
  return ids;
}

using RowChange = std::function<io::StoredTensor(const io::StoredTensor&)>;

/// `change` makes a tensor of that shape from the stored one, and takes blocks as well as elements.
StoredWeight gguf_weight(const io::Checkpoint& file, const std::string& name, const Shape& shape,
                         const RowChange& change) {
  const io::TensorInfo& info = file.info(name);
  StoredWeight weight{name, info.dtype, shape, [=] { return change(file.at(name)); }};
  if (!info.stored_type.starts_with('Q') || shape.size() != 2) return weight;
  std::string type = info.stored_type;
  std::ranges::transform(type, type.begin(), [](unsigned char c) { return std::tolower(c); });
  const blas::Format format = blas::parse_format(type);
  weight.quantized = {
      format, 2 * shape[0] * blas::packed_row_size(format, shape[1]), [=](const Device& device) {
        const io::StoredTensor blocks = change(file.blocks(name));
        return QuantizedWeight::from_blocks(
            format, from_host(blocks.bytes.data(), DType::u8, blocks.shape, {.device = device}));
      }};
  return weight;
}

}  // namespace

GgufModel::GgufModel(std::string path)
    : path_(std::move(path)),
      first_(io::Checkpoint::open(path_)),
      keys_(read_keys(path_, first_)),
      architecture_([&]() -> const GgufArchitecture& {
        HEDDLE_REQUIRE(keys_.count("split.no", 0) == 0,
                       "{}: it is part {} of a model; give the first", path_,
                       keys_.count("split.no", 0) + 1);
        return find_architecture(keys_);
      }()) {
  for (const std::string& name : first_.names()) file_of_.emplace(name, first_);
  if (keys_.count("split.count", 1) > 1) open_other_parts();
}

void GgufModel::open_other_parts() {
  const std::int64_t count = keys_.count("split.count", 1);
  const auto ending = [&](std::int64_t part) {
    return fmt::format("-{:05}-of-{:05}.gguf", part, count);
  };
  HEDDLE_REQUIRE(path_.ends_with(ending(1)),
                 "{}: it is the first of {} files, so its name must end in {}", path_, count,
                 ending(1));
  for (std::int64_t part = 2; part <= count; ++part) {
    const std::string path = path_.substr(0, path_.size() - ending(1).size()) + ending(part);
    const auto file = io::Checkpoint::open(path);
    HEDDLE_REQUIRE(read_keys(path, file).count("split.no", 0) == part - 1,
                   "{}: its split.no is not that of part {}", path, part);
    for (const std::string& name : file.names()) {
      HEDDLE_REQUIRE(file_of_.emplace(name, file).second,
                     "{}: an earlier part has the tensor {} too", path, io::quote(name));
    }
  }
  const std::int64_t stated = keys_.count("split.tensors.count", std::ssize(file_of_));
  HEDDLE_REQUIRE(stated == std::ssize(file_of_),
                 "{}: the parts have {} tensors, and should have {}", path_, file_of_.size(),
                 stated);
}

Config GgufModel::config() const {
  ArchitectureKeys key(keys_, architecture_.name);
  const std::string table = "token_embd.weight";
  HEDDLE_REQUIRE(has_tensor(table) && file_of_.at(table).info(table).shape.size() == 2,
                 "{}: it has no matrix {}", path_, table);
  Json config{
      {"model_type", architecture_.model_type},
      {"vocab_size", keys_.size(key("vocab_size"), file_of_.at(table).info(table).shape[0])},
      {"rms_norm_eps", keys_.real(key("attention.layer_norm_rms_epsilon"))},
      {"rope_parameters", read_gguf_rope(keys_, key)},
      {"tie_word_embeddings", !has_tensor("output.weight")},
      {"attention_bias", has_tensor("blk.0.attn_output.bias")},
      {"mlp_bias", has_tensor("blk.0.ffn_down.bias")},
      {"eos_token_id", read_gguf_stops(keys_, first_)}};
  for (const auto& [gguf, own] : kGgufSizes) config[own] = keys_.size(key(gguf), {}, 1 << 29);
  const std::int64_t heads = config["num_attention_heads"];
  const std::int64_t head_size =
      keys_.size(key("attention.key_length"), config["hidden_size"].get<std::int64_t>() / heads);
  config["head_dim"] = head_size;
  config["num_key_value_heads"] = keys_.size(key("attention.head_count_kv"), heads);
  key.require("attention.value_length", static_cast<double>(head_size));
  key.require("rope.dimension_count", static_cast<double>(head_size));
  if (architecture_.has_experts) {
    for (const auto& [gguf, own] : kGgufExpertSizes) config[own] = keys_.size(key(gguf));
    config["norm_topk_prob"] = true;
    key.require("expert_shared_feed_forward_length", 0);
  } else {
    key.require("expert_count", 0);
    key.require("expert_used_count", 0);
  }
  const std::int64_t window = keys_.count(key("attention.sliding_window"), 0);
  if (window > 0 && window < config["max_position_embeddings"]) {
    if (architecture_.name != "llama") key.require("attention.sliding_window", 0);
    config.update({{"model_type", "mistral"}, {"sliding_window", window}});
  }
  if (!keys_.flag(key("attention.causal"), true))
    keys_.refuse("GGUF setting", "attention.causal: false", "only causal attention");
  // These change nothing that is generated.
  for (const char* idle : {"pooling_type", "tensor_data_layout"}) key(idle);
  key.refuse_others();
  return {path_, std::move(config)};
}

Config GgufModel::generation() const {
  Json generation{{"do_sample", keys_.has(kGgufSampling[0].gguf)}};
  for (const auto& [gguf, own] : kGgufSampling) {
    if (!keys_.has(gguf)) continue;
    generation[own] = own == std::string_view("top_k") ? Json(std::max(keys_.ids(gguf).at(0), 0))
                                                       : Json(keys_.real(gguf));
  }
  return {path_, std::move(generation)};
}

StoredWeights GgufModel::weights(const Config& config) const {
  StoredWeights weights;
  const std::int64_t head_size = config.size("head_dim");
  for (const auto& [stored, file] : file_of_) {
    const io::TensorInfo& info = file.info(stored);
    const Shape& shape = info.shape;
    if (!info.readable) {
      fail<UnsupportedError>(
          "{}: the tensor {} has the type {}, which is not supported; Heddle has F32, F16, BF16, "
          "Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K and Q6_K",
          path_, io::quote(stored), info.stored_type);
    }
    if (stored == kGgufRopeDivisors) continue;
    const std::optional<std::string> name = name_from_gguf(stored);
    if (!name || *name == "lm_head.bias")
      fail<UnsupportedError>("{}: the tensor {} is not supported", path_, io::quote(stored));
    HEDDLE_REQUIRE(!shape.empty() && element_count(shape) > 0, "{}: the tensor {} has the shape {}",
                   path_, io::quote(stored), to_string(shape));
    const auto stack = split_expert_stack(*name);
    if (stack && shape.size() == 3 && shape[0] == config.count("num_experts", 0)) {
      for (std::int64_t i = 0; i < shape[0]; ++i) {
        weights.emplace(expert_weight_name(stack->first, i, stack->second),
                        gguf_weight(file, stored, {shape[1], shape[2]},
                                    [i](const auto& all) { return select_first(all, i); }));
      }
      continue;
    }
    // A shape that does not fit is refused before anything is read.
    const bool turns = architecture_.turns_neighbours && is_turned(*name);
    weights.emplace(*name, gguf_weight(file, stored, shape, [=](const io::StoredTensor& all) {
      return turns ? pick_rows(all, turned_rows(all.shape[0], head_size, true)) : all;
    }));
  }
  return weights;
}

std::optional<io::StoredTensor> GgufModel::rope_divisors() const {
  if (!has_tensor(kGgufRopeDivisors)) return std::nullopt;
  return file_of_.at(kGgufRopeDivisors).at(kGgufRopeDivisors);
}

}  // namespace heddle::llm
