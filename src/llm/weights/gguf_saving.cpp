#include "llm/weights/gguf_saving.h"

#include <heddle/llm/chat_template.h>

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "io/formats/gguf_writer.h"
#include "io/quote.h"
#include "io/save.h"
#include "llm/families/family.h"
#include "llm/generation_settings.h"
#include "llm/rope.h"
#include "llm/tokenizer/gguf.h"
#include "llm/tokenizer/gguf_export.h"
#include "llm/weights/model_files.h"

namespace heddle::llm {

using io::Json;

namespace {

/// The values of `general.file_type`.
constexpr std::array<std::pair<std::string_view, unsigned>, 5> kGgufFileTypes{
    {{"F32", 0}, {"F16", 1}, {"Q4_0", 2}, {"Q8_0", 7}, {"BF16", 32}}};

const GgufArchitecture& architecture_for(const Config& config) {
  const std::vector<std::string> stated = config.texts("architectures");
  const std::string type = config.text("model_type", stated.empty() ? "" : stated[0]);
  std::vector<std::string_view> known;
  for (const GgufArchitecture& each : kGgufArchitectures) {
    if (each.is_hybrid) continue;
    if (type == each.model_type || type == each.architecture) return each;
    known.push_back(each.model_type);
  }
  config.refuse("family, for writing GGUF,", type, fmt::to_string(fmt::join(known, ", ")));
}

io::Bytes encode_for_gguf(const io::StoredTensor& stored, const io::GgmlType& type) {
  const DType dtype = io::dtype_stored_as(type.name).value_or(DType::f32);
  io::Bytes bytes = io::bytes_in(stored);
  if (stored.dtype != dtype) {
    // With one axis, all tensors of a dtype share a few kernels.
    const Tensor given =
        from_host(stored.bytes.data(), stored.dtype, {element_count(stored.shape)});
    const Tensor converted = given.to(dtype);
    HEDDLE_REQUIRE(
        dtype != DType::f16 || !any(logical_and(isfinite(given), isinf(converted))).item<bool>(),
        "a value is too large for f16");
    bytes = io::host_bytes(converted);
  }
  return type.block_elements == 1 ? bytes : io::quantize_blocks(type, bytes.view);
}

class GgufSaver {
 public:
  GgufSaver(const std::string& model, const std::optional<std::string>& type)
      : files_(model),
        architecture_(architecture_for(config_)),
        type_(io::ggml_type(type ? *type : io::stored_name(files_.stored_dtype()))) {}

  std::int64_t save(const std::string& path, const std::function<StoredWeights()>& replace) {
    HEDDLE_REQUIRE(std::filesystem::is_directory(files_.path()),
                   "convert: {} is a GGUF file already; give the model's folder or its hub name",
                   files_.path());
    check_model(files_.path());
    add_sizes();
    add_rope();
    add_text_settings();
    const StoredWeights weights = replace ? replace() : files_.weights({});
    add_weights(weights, replace ? !weights.contains(kHeadName) : files_.is_tied({}));
    io::save_gguf(path, metadata_, tensors_);
    return std::ssize(tensors_);
  }

 private:
  void set(std::string_view key, Json value) {
    metadata_[fmt::format("{}.{}", architecture_.name, key)] = std::move(value);
  }
  void set_size(std::string_view key, std::int64_t size) {
    set(key, static_cast<std::uint32_t>(size));
  }

  void refuse_unless(bool holds, const char* setting) const {
    if (!holds) config_.refuse("setting", setting, "no way to write it in a GGUF file");
  }

  void add_sizes() {
    metadata_["general.architecture"] = architecture_.name;
    metadata_["general.type"] = "model";
    metadata_["general.quantization_version"] = 2U;
    for (const auto& [name, number] : kGgufFileTypes) {
      if (name == type_.name) metadata_["general.file_type"] = number;
    }
    for (const auto& [gguf, own] : kGgufSizes) set_size(gguf, config_.size(own, 2048, 1 << 29));
    set_size("vocab_size", config_.size("vocab_size"));
    set_size("attention.head_count_kv", config_.size("num_key_value_heads", heads_));
    for (const char* key :
         {"attention.key_length", "attention.value_length", "rope.dimension_count"})
      set_size(key, head_size_);
    set("attention.layer_norm_rms_epsilon", config_.real("rms_norm_eps", 1e-6));
    if (architecture_.model_type == "mistral" && !config_.is_null("sliding_window"))
      set_size("attention.sliding_window", config_.size("sliding_window", 4096, 1 << 30));
    refuse_unless(architecture_.name == "llama" || !config_.flag("use_sliding_window", false),
                  "use_sliding_window");
    refuse_unless(
        architecture_.name != "qwen2" || heads_ * head_size_ == config_.size("hidden_size"),
        "head_dim");
    refuse_unless(architecture_.name == "llama" || !config_.flag("attention_bias", false),
                  "attention_bias");
    if (!architecture_.has_experts) return;
    set_size("expert_count", experts_);
    set_size("expert_used_count", config_.size("num_experts_per_tok", 8));
    set_size("expert_feed_forward_length", config_.size("moe_intermediate_size", 768));
    refuse_unless(config_.flag("norm_topk_prob", false), "norm_topk_prob: false");
    refuse_unless(config_.ids("mlp_only_layers").empty(), "mlp_only_layers");
    refuse_unless(config_.size("decoder_sparse_step", 1) == 1, "decoder_sparse_step");
  }

  void add_rope() {
    const Config parameters = Rope::settings(config_);
    const double theta = parameters.real("rope_theta", config_.real("rope_theta", 10000));
    const std::string type = parameters.text("rope_type", parameters.text("type", "default"));
    const Rope rope(config_, head_size_);
    set("rope.freq_base", theta);
    if (type == "llama3") {
      refuse_unless(architecture_.name == "llama", "rope_type: llama3");
      const Rope plain(Config(config_.path(), {{"rope_theta", theta}}), head_size_);
      add_tensor(kGgufRopeDivisors, {head_size_ / 2}, io::ggml_type("F32"), {[=] {
                   return stored_copy(tensor(plain.frequencies) / tensor(rope.frequencies));
                 }});
    } else if (type != "default") {
      set("rope.scaling.type", type);
      set("rope.scaling.factor", parameters.real("factor"));
    }
    if (type != "yarn") return;
    const char* original = "original_max_position_embeddings";
    set_size("rope.scaling.original_context_length",
             (config_.has(original) ? config_ : parameters)
                 .size(original, config_.size("max_position_embeddings", 2048)));
    // llama.cpp runs its own values of these, whatever a file says.
    for (const char* key : {"attention_factor", "mscale", "mscale_all_dim"})
      refuse_unless(!parameters.has(key), key);
    refuse_unless(parameters.real("beta_fast", 32) == 32, "beta_fast");
    refuse_unless(parameters.real("beta_slow", 1) == 1, "beta_slow");
    refuse_unless(parameters.flag("truncate", true), "truncate");
  }

  void add_text_settings() {
    metadata_.update(gguf_tokenizer_entries(files_.path()));
    if (const auto chat = ChatTemplate::from_model(files_.path())) {
      metadata_["tokenizer.chat_template"] = chat->source();
      if (chat->source(true) != chat->source())
        metadata_["tokenizer.chat_template.tool_use"] = chat->source(true);
    }
    add_stop_ids();
    const Config& generation = files_.generation();
    const bool samples = generation.flag("do_sample", false);
    const auto& temperature = kGgufSampling[0];
    if (samples) metadata_[temperature.gguf] = generation.real(temperature.transformers, 1);
    for (const auto& [gguf, own] : std::span(kGgufSampling).subspan(1)) {
      if (!generation.has(own)) continue;
      metadata_[gguf] = own == std::string_view("top_k") ? Json(generation.count(own, 0))
                                                         : Json(generation.real(own));
      // Alone, such a key would turn sampling on.
      if (!samples) metadata_[temperature.gguf] = 0.0;
    }
  }

  /// A file has three keys for them, which go first to those that are not known by their text.
  void add_stop_ids() {
    const Json& tokens = metadata_.at("tokenizer.ggml.tokens");
    const auto needs_key = [&](std::int32_t id) {
      return id >= 0 && id < std::ssize(tokens) &&
             !is_gguf_stop_text(tokens[id].get_ref<const std::string&>(), false);
    };
    std::vector<std::int32_t> ids = read_stop_ids(files_);
    const auto needy = std::ranges::stable_partition(ids, needs_key).begin() - ids.begin();
    for (std::int64_t i = 0; i < std::ssize(ids); ++i) {
      const bool is_placed = std::ranges::any_of(std::array{"eos", "eot", "eom"}, [&](auto kind) {
        Json& entry = metadata_[fmt::format("tokenizer.ggml.{}_token_id", kind)];
        if (entry.is_null()) entry = static_cast<std::uint32_t>(ids[i]);
        return entry == ids[i];
      });
      refuse_unless(is_placed || i >= needy, "eos_token_id, with more than three stop tokens");
    }
  }

  using Read = std::function<io::StoredTensor()>;

  /// The parts lie one after another.
  void add_tensor(const std::string& name, const Shape& shape, const io::GgmlType& type,
                  const std::vector<Read>& parts) {
    tensors_.push_back({name, &type, shape, [parts, &type] {
                          if (parts.size() == 1) return encode_for_gguf(parts[0](), type);
                          const auto all = std::make_shared<std::string>();
                          for (const Read& part : parts) *all += encode_for_gguf(part(), type).view;
                          return io::Bytes{*all, all};
                        }});
  }

  /// As llama.cpp's own files, it keeps vectors and routers exact, and the output layer finer.
  const io::GgmlType& type_for(const std::string& name, const Shape& shape, bool is_tied) const {
    if (shape.size() == 1 || name.ends_with(".ffn_gate_inp.weight")) return io::ggml_type("F32");
    if (shape.back() % type_.block_elements != 0) return io::ggml_type("F16");
    const bool is_output = name == (is_tied ? "token_embd.weight" : "output.weight");
    return is_output && type_.name == "Q4_0" ? io::ggml_type("Q8_0") : type_;
  }

  void add_weights(StoredWeights weights, bool is_tied) {
    if (is_tied && weights.contains("lm_head.weight")) {
      auto head = weights.extract("lm_head.weight");
      weights.try_emplace("model.embed_tokens.weight", head.mapped());
    }
    for (std::int64_t layer = 0;
         architecture_.has_experts && layer < config_.size("num_hidden_layers"); ++layer) {
      for (const char* part : {"gate", "up", "down"}) add_experts(weights, layer, part);
    }
    for (const auto& [own, weight] : weights) {
      const std::optional<std::string> name = name_in_gguf(own);
      if (!own.starts_with("model.") && !name) continue;
      if (!name)
        fail<UnsupportedError>("convert: GGUF has no name for the weight {}", io::quote(own));
      const bool turns = architecture_.turns_neighbours && is_turned(own);
      add_tensor(*name, weight.shape, type_for(*name, weight.shape, is_tied),
                 {[turns, read = weight.read, head_size = head_size_] {
                   const io::StoredTensor all = read();
                   return turns ? pick_rows(all, turned_rows(all.shape[0], head_size, false)) : all;
                 }});
    }
  }

  void add_experts(StoredWeights& weights, std::int64_t layer, const char* part) {
    const std::string experts = fmt::format("model.layers.{}.mlp.experts", layer);
    std::vector<Read> parts;
    Shape shape;
    for (std::int64_t i = 0; i < experts_; ++i) {
      const auto found = weights.extract(expert_weight_name(experts, i, part));
      if (!found)
        fail<UnsupportedError>("convert: each of {} must be stored apart", io::quote(experts));
      parts.push_back(found.mapped().read);
      shape = found.mapped().shape;
    }
    shape.insert(shape.begin(), experts_);
    const std::string name = name_in_gguf(fmt::format("{}.{}.weight", experts, part)).value();
    add_tensor(name, shape, type_for(name, shape, false), parts);
  }

  ModelFiles files_;
  const Config& config_ = files_.config();
  const GgufArchitecture& architecture_;
  const io::GgmlType& type_;
  std::int64_t heads_ = config_.size("num_attention_heads");
  std::int64_t head_size_ = config_.size(
      "head_dim", architecture_.name == "qwen3" ? 128 : config_.size("hidden_size") / heads_);
  std::int64_t experts_ = config_.count("num_experts", config_.count("num_local_experts", 128));
  Json metadata_ = Json::object();
  std::vector<io::LazyGgufTensor> tensors_;
};

}  // namespace

std::int64_t save_as_gguf(const std::string& model, const std::string& path,
                          const std::optional<std::string>& type,
                          const std::function<StoredWeights()>& replace) {
  return GgufSaver(model, type).save(path, replace);
}

}  // namespace heddle::llm
