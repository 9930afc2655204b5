// From a model's folder to a model: its settings, its family and its weights.
#include <heddle/io.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "base/fail.h"
#include "io/quote.h"
#include "llm/families/family.h"
#include "llm/weights/model_files.h"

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

ModelInfo read_info(const Config& config, const Config& generation) {
  ModelInfo info{.vocabulary_size = config.size("vocab_size"),
                 .context_length = config.size("max_position_embeddings", 2048, 1 << 29),
                 .stop_ids = config.ids("eos_token_id")};
  for (const std::int32_t id : generation.ids("eos_token_id")) info.stop_ids.push_back(id);
  if (generation.flag("do_sample", false))
    info.temperature = static_cast<float>(generation.real("temperature", 1));
  std::ranges::sort(info.stop_ids);
  info.stop_ids.erase(std::ranges::unique(info.stop_ids).begin(), info.stop_ids.end());
  return info;
}

}  // namespace

std::shared_ptr<Model> load(const std::string& name_or_folder, const LoadOptions& options) {
  if (options.dtype) {
    HEDDLE_REQUIRE(is_model_dtype(*options.dtype),
                   "load: a model's dtype is f32, f16 or bf16, not {}", *options.dtype);
  }
  const Device device = options.device ? *options.device : Device::best();
  const ModelFiles files(name_or_folder);
  const Family& family = find_family(files.config());
  const WeightNames names;
  auto model = family.make({files.config(), read_info(files.config(), files.generation()), device,
                            options.dtype.value_or(files.stored_dtype()), files.is_tied(names)});
  files.load_into(*model, names);
  return model;
}

}  // namespace heddle::llm
