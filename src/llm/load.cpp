// From a model's folder to a model: its settings, its family and its weights.
#include <heddle/io.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "base/fail.h"
#include "io/quote.h"
#include "llm/families/family.h"

namespace heddle::llm {
namespace {

struct Family {
  std::string_view model_type;
  std::string_view architecture;
  std::shared_ptr<Model> (*make)(const Blueprint&);
};

constexpr std::array kFamilies{Family{"llama", "LlamaForCausalLM", make_llama}};

const Family& find_family(const Config& config) {
  const std::vector<std::string> architectures = config.texts("architectures");
  const std::string type = config.text("model_type", "");
  HEDDLE_REQUIRE(!architectures.empty() || !type.empty(),
                 "{}: it has neither architectures nor model_type", config.path());
  std::vector<std::string_view> known;
  std::string unknown = architectures.empty() ? type : architectures[0];
  for (const Family& family : kFamilies) {
    known.push_back(family.architecture);
    if (!architectures.empty() && architectures[0] != family.architecture) continue;
    if (type.empty() || type == family.model_type) return family;
    unknown = type;
  }
  config.refuse("architecture", unknown, fmt::to_string(fmt::join(known, ", ")));
}

ModelInfo read_info(const Config& config, const std::string& folder) {
  ModelInfo info{.vocabulary_size = config.size("vocab_size"),
                 .context_length = config.size("max_position_embeddings", 2048, 1 << 29),
                 .stop_ids = config.ids("eos_token_id")};
  const std::string path = folder + "/generation_config.json";
  if (std::error_code ignored; std::filesystem::exists(path, ignored)) {
    const Config generation = Config::read(path);
    for (const std::int32_t id : generation.ids("eos_token_id")) info.stop_ids.push_back(id);
    if (generation.flag("do_sample", false))
      info.temperature = static_cast<float>(generation.real("temperature", 1));
  }
  std::ranges::sort(info.stop_ids);
  info.stop_ids.erase(std::ranges::unique(info.stop_ids).begin(), info.stop_ids.end());
  return info;
}

bool is_model_dtype(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16;
}

/// That of the largest tensor, as norms are sometimes kept wider than the rest.
DType stored_dtype(const io::Checkpoint& checkpoint) {
  io::TensorInfo largest{.shape = {0}};
  for (const std::string& name : checkpoint.names()) {
    const io::TensorInfo& own = checkpoint.info(name);
    if (element_count(own.shape) > element_count(largest.shape)) largest = own;
  }
  return is_model_dtype(largest.dtype) ? largest.dtype : DType::f32;
}

/// As in transformers, a stored output layer that differs from the embeddings undoes the tie.
bool is_tied(const Config& config, const io::Checkpoint& checkpoint) {
  if (!config.flag("tie_word_embeddings", false)) return false;
  const std::string head = "lm_head.weight";
  const std::string table = "model.embed_tokens.weight";
  if (!checkpoint.contains(head) || !checkpoint.contains(table)) return true;
  const io::StoredTensor a = checkpoint.at(head);
  const io::StoredTensor b = checkpoint.at(table);
  return a.bytes.size() == b.bytes.size() &&
         std::memcmp(a.bytes.data(), b.bytes.data(), a.bytes.size()) == 0;
}

void load_weights(Model& model, const io::Checkpoint& checkpoint) {
  for (const auto& [name, tensor] : model.state_dict()) {
    if (!checkpoint.contains(name)) continue;
    const io::TensorInfo& stored = checkpoint.info(name);
    if (!is_model_dtype(stored.dtype) && stored.dtype != DType::f64) {
      fail<UnsupportedError>("the weight {} is {}, and quantized weights are not supported",
                             io::quote(name), stored.dtype);
    }
    HEDDLE_REQUIRE(stored.shape == tensor.shape(),
                   "the weight {} has the shape {}, but config.json implies {}", io::quote(name),
                   heddle::to_string(stored.shape), heddle::to_string(tensor.shape()));
  }
  const nn::LoadReport report = model.load_state_dict(checkpoint, {.strict = false});
  HEDDLE_REQUIRE(report.missing_keys.empty(), "the weight {} is missing",
                 io::quote(report.missing_keys[0]));
  for (const std::string& name : report.unexpected_keys) {
    // Older checkpoints store RoPE's frequencies, and some have further heads beside the model.
    HEDDLE_REQUIRE(!name.starts_with("model.") || name.ends_with(".inv_freq"),
                   "the weight {} has no place in the model that config.json describes",
                   io::quote(name));
  }
}

}  // namespace

std::shared_ptr<Model> load(const std::string& name_or_folder, const LoadOptions& options) {
  if (options.dtype) {
    HEDDLE_REQUIRE(is_model_dtype(*options.dtype),
                   "load: a model's dtype is f32, f16 or bf16, not {}", *options.dtype);
  }
  const Device device = options.device ? *options.device : Device::best();
  const std::string folder = io::resolve_model(name_or_folder);
  const Config config = Config::read(folder + "/config.json");
  const Family& family = find_family(config);
  if (config.has("quantization_config")) {
    config.refuse("quantization",
                  config.child("quantization_config").text("quant_method", "quantization_config"),
                  "only f32, f16 and bf16 weights");
  }
  const auto checkpoint = io::Checkpoint::open(folder);
  auto model =
      family.make({config, read_info(config, folder), device,
                   options.dtype.value_or(stored_dtype(checkpoint)), is_tied(config, checkpoint)});
  try {
    load_weights(*model, checkpoint);
  } catch (const ValueError& error) {
    fail("{}: {}", folder, error.what());
  }
  return model;
}

}  // namespace heddle::llm
