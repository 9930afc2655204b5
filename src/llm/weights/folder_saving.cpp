// Writing a model as transformers does.
#include <heddle/llm/model.h>

#include <filesystem>
#include <set>

#include "base/files.h"
#include "io/atomic_file.h"
#include "io/ordered_json.h"
#include "io/save.h"
#include "io/shards.h"
#include "llm/causal_model.h"
#include "llm/weights/merged.h"
#include "llm/weights/model_files.h"
#include "llm/weights/staging.h"

namespace heddle::llm {
namespace {

/// What a model's folder may have beside its weights and `config.json`.
constexpr std::array kCompanionFiles{"added_tokens.json",
                                     "chat_template.jinja",
                                     "chat_template.json",
                                     "generation_config.json",
                                     "merges.txt",
                                     "preprocessor_config.json",
                                     "processor_config.json",
                                     "special_tokens_map.json",
                                     "tokenizer.json",
                                     "tokenizer.model",
                                     "tokenizer_config.json",
                                     "video_preprocessor_config.json",
                                     "vocab.json"};
constexpr const char* kFurtherTemplates = "additional_chat_templates";

std::vector<std::string> companions_in(const std::filesystem::path& folder) {
  if (folder.empty()) return {};
  std::vector<std::string> names(kCompanionFiles.begin(), kCompanionFiles.end());
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder / kFurtherTemplates, ignored))
    names.push_back(kFurtherTemplates / entry.path().filename());
  std::erase_if(names, [&](const std::string& name) {
    return !std::filesystem::is_regular_file(folder / name, ignored);
  });
  return names;
}

std::string saved_settings(const std::string& original, DType dtype, bool is_tied) {
  const char* type = dtype == DType::f32 ? "float32" : dtype == DType::f16 ? "float16" : "bfloat16";
  const std::string_view mark = "\xEF\xBB\xBF";
  io::OrderedJson settings =
      io::parse_ordered_json(original.substr(original.starts_with(mark) ? mark.size() : 0));
  const auto update = [&](io::OrderedJson& part) {
    for (const char* key : {"dtype", "torch_dtype"}) {
      if (part.contains(key)) part[key] = type;
    }
    if (part.contains("tie_word_embeddings")) part["tie_word_embeddings"] = is_tied;
    part.erase("quantization_config");
  };
  settings["dtype"] = type;
  settings["tie_word_embeddings"] = is_tied;
  update(settings);
  for (const char* key : {"text_config", "vision_config"}) {
    if (settings.contains(key) && settings[key].is_object()) update(settings[key]);
  }
  return settings.dump(2) + "\n";
}

void write_weights(Staging& staging, const StoredWeights& weights, std::int64_t shard_bytes) {
  std::vector<std::vector<io::LazyTensor>> shards;
  std::int64_t total = 0;
  for (std::int64_t room = 0; const auto& [name, weight] : weights) {
    const std::int64_t bytes = io::byte_count(weight.dtype, weight.shape);
    if (shards.empty() || bytes > room) {
      shards.emplace_back();
      room = shard_bytes;
    }
    shards.back().push_back(
        {name, weight.dtype, weight.shape, [read = weight.read] { return io::bytes_in(read()); }});
    room -= bytes;
    total += bytes;
  }
  io::Json index{{"metadata", {{"total_size", total}}}};
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const std::string file =
        shards.size() == 1 ? io::kWeightsFile
                           : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    io::save_lazily(staging.add(file), shards[i], {{"format", "pt"}});
    for (const io::LazyTensor& tensor : shards[i]) index["weight_map"][tensor.name] = file;
  }
  if (shards.size() > 1)
    io::write_durably(staging.add(io::kWeightsIndexFile), index.dump(2) + "\n");
}

/// An earlier model's, which would be read in the place of the new ones, or lie unused.
std::vector<std::string> weight_files_in(const std::filesystem::path& folder) {
  std::set<std::string> names{io::kWeightsFile, io::kWeightsIndexFile};
  try {
    for (const auto& [tensor, shard] : io::read_shard_index(folder / io::kWeightsIndexFile)) {
      if (shard.ends_with(".safetensors") && shard.find('/') == std::string::npos)
        names.insert(shard);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): an absent or damaged index names none.
  }
  return {names.begin(), names.end()};
}

void check_save(const Model& model, const std::string& folder, const SaveOptions& options) {
  const DType dtype = options.dtype.value_or(model.dtype());
  HEDDLE_REQUIRE(is_model_dtype(dtype), "save: a model's dtype is f32, f16 or bf16, not {}", dtype);
  HEDDLE_REQUIRE(options.shard_bytes > 0, "save: a shard cannot have {} bytes",
                 options.shard_bytes);
  HEDDLE_REQUIRE(!folder.empty(), "save: the folder's name is empty");
  const Origin& origin = CausalModel::of(model).origin();
  if (!origin.settings) {
    fail<UnsupportedError>(
        "save: {} is a GGUF file, which lacks the tokenizer and settings of a model's folder; load "
        "the folder or the hub name that it was made from",
        origin.path);
  }
  std::error_code ignored;
  if (!origin.path.empty() && !std::filesystem::is_directory(origin.path, ignored))
    fail<IoError>("save: {} is gone, and with it the model's tokenizer and settings", origin.path);
  HEDDLE_REQUIRE(!std::filesystem::exists(folder + "/adapter_config.json", ignored),
                 "save: {} holds an adapter, which transformers would add to a model saved there; "
                 "name another folder",
                 folder);
  // A new model's tokenizer is whichever its user puts in the folder.
  if (origin.path.empty()) return;
  for (const std::string& name : companions_in(folder)) {
    HEDDLE_REQUIRE(std::filesystem::is_regular_file(origin.path + "/" + name, ignored),
                   "save: {} holds {}, which this model lacks and would be loaded with; remove it, "
                   "or name another folder",
                   folder, name);
  }
}

}  // namespace

void save(const Model& model, const std::string& folder, const SaveOptions& options) {
  check_save(model, folder, options);
  const Origin& origin = CausalModel::of(model).origin();
  const DType dtype = options.dtype.value_or(model.dtype());
  StoredWeights weights;
  for (const auto& [name, weight] : merged_weights(model, dtype))
    weights.emplace(origin.stored_name != nullptr ? origin.stored_name(name) : name, weight);
  Staging staging(folder);
  for (const std::string& name : companions_in(origin.path))
    io::write_durably(staging.add(name), read_file(origin.path + "/" + name));
  write_weights(staging, weights, options.shard_bytes);
  // No model loads without this file, so it goes first and comes last.
  io::write_durably(staging.add("config.json"),
                    saved_settings(origin.settings.value(), dtype, !weights.contains(kHeadName)));
  std::vector<std::string> outdated = weight_files_in(folder);
  outdated.insert(outdated.begin(), "config.json");
  staging.publish(outdated);
}

}  // namespace heddle::llm
