#include "cli/model.h"

#include "base/files.h"
#include "cli/console.h"

namespace heddle::cli {

FoundModel find_model(const std::string& name, const std::optional<std::string>& device,
                      const std::optional<std::string>& dtype,
                      const std::optional<std::string>& quantize) {
  // The device comes first, so that nothing is downloaded for one that is absent.
  llm::LoadOptions placement{.device = device ? Device(*device) : Device::best()};
  if (dtype) placement.dtype = parse_dtype(*dtype);
  if (quantize) placement.quantize = blas::parse_format(*quantize);
  ProgressBar bar;
  return {io::resolve_model(name, {.on_progress = [&](const auto& step) { bar.show(step); }}),
          placement};
}

llm::GenerateOptions generate_options(const SamplingArguments& arguments) {
  llm::GenerateOptions options{.temperature = arguments.temperature,
                               .top_k = arguments.top_k,
                               .top_p = arguments.top_p,
                               .min_p = arguments.min_p,
                               .repetition_penalty = arguments.repetition_penalty,
                               .presence_penalty = arguments.presence_penalty.value_or(0),
                               .frequency_penalty = arguments.frequency_penalty.value_or(0),
                               .seed = arguments.seed,
                               .ignore_eos = arguments.ignore_eos,
                               .stop = arguments.stop};
  options.max_tokens = arguments.max_tokens.value_or(options.max_tokens);
  if (arguments.schema_file)
    options.grammar = llm::Grammar::json_schema(read_file(*arguments.schema_file));
  return options;
}

}  // namespace heddle::cli
