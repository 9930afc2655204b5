#include <heddle/llm/adapter.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/model.h"
#include "llm/adapters/stored.h"
#include "llm/weights/gguf_saving.h"
#include "llm/weights/merged.h"

namespace heddle::cli {
namespace {

/// It keeps the checkpoint's dtype, so that a merged weight is rounded only once.
std::shared_ptr<llm::Model> load_adapted(const FoundModel& base, const std::string& adapter) {
  // A mistyped folder is reported before the model's weights are read.
  const llm::StoredAdapter checked(adapter);
  std::shared_ptr<llm::Model> model = llm::load(base.folder, base.placement);
  llm::load_adapter(*model, adapter);
  return model;
}

void write_gguf(const FoundModel& base, const ConvertArguments& arguments) {
  std::optional<std::string> type = arguments.quantize ? arguments.quantize : arguments.dtype;
  if (type)
    std::ranges::transform(*type, type->begin(), [](unsigned char c) { return std::toupper(c); });
  std::function<llm::StoredWeights()> merge;
  if (arguments.adapter)
    merge = [&] {
      return llm::merged_weights(*load_adapted(base, *arguments.adapter), DType::f32);
    };
  const std::int64_t count = llm::save_as_gguf(base.folder, arguments.output, type, merge);
  print(fmt::format("wrote {} to {}\n", count_of(count, "tensor"), arguments.output));
}

void write_folder(const FoundModel& base, const ConvertArguments& arguments) {
  const std::filesystem::path out = arguments.output;
  for (const char* ending : {".safetensors", ".npz", ".npy"}) {
    HEDDLE_REQUIRE(out.extension() != ending,
                   "convert: --adapter writes a model's folder or a GGUF file, and no {} file",
                   ending);
  }
  std::error_code ignored;
  HEDDLE_REQUIRE(!std::filesystem::equivalent(base.folder, out, ignored),
                 "convert: the merged model would replace its base; name another folder");
  HEDDLE_REQUIRE(!std::filesystem::exists(out / "config.json", ignored),
                 "convert: {} holds a model already; remove it, or name another folder",
                 arguments.output);
  llm::SaveOptions options;
  if (arguments.dtype) options.dtype = parse_dtype(*arguments.dtype);
  llm::save(*load_adapted(base, arguments.adapter.value()), out, options);
  print(fmt::format("wrote the merged model to {}\n", arguments.output));
}

}  // namespace

void convert_model(const ConvertArguments& arguments) {
  HEDDLE_REQUIRE(arguments.include.empty() && arguments.exclude.empty() &&
                     arguments.rename.empty() && !arguments.drop_metadata,
                 "convert: a GGUF file or a merged folder holds a whole model, so --include, "
                 "--exclude, --rename and --drop-metadata do not apply");
  HEDDLE_REQUIRE(!arguments.quantize || !arguments.dtype,
                 "convert: give --quantize or --dtype, not both");
  HEDDLE_REQUIRE(arguments.dtype != "f64",
                 "convert: a language model is f32, f16 or bf16, not f64");
  const FoundModel base = find_model(arguments.input, "cpu", {}, arguments.base_quantize);
  arguments.output.ends_with(".gguf") ? write_gguf(base, arguments) : write_folder(base, arguments);
}

}  // namespace heddle::cli
