#include <heddle/io.h>
#include <heddle/llm.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/console.h"

namespace heddle::cli {
namespace {

using Ids = std::vector<std::int32_t>;

std::string fetch(const std::string& model) {
  ProgressBar bar;
  return io::resolve_model(model,
                           {.on_progress = [&](const auto& progress) { bar.show(progress); }});
}

Ids encode_prompt(const GenerateArguments& arguments, const std::string& folder,
                  const llm::Tokenizer& tokenizer) {
  const auto chat = arguments.raw ? std::nullopt : llm::ChatTemplate::from_folder(folder);
  if (!chat) {
    HEDDLE_REQUIRE(!arguments.system,
                   "generate: --system needs a chat template, and this model has none");
    return tokenizer.encode(arguments.prompt);
  }
  std::vector<llm::Message> messages;
  if (arguments.system) messages.push_back({"system", *arguments.system});
  messages.push_back({"user", arguments.prompt});
  // The template writes the BOS token itself, if the model wants one.
  return tokenizer.encode(chat->render(messages), false);
}

std::string as_json(const std::string& text, const Ids& prompt, const llm::Generation& generation,
                    const llm::Model& model) {
  const KernelStats kernels = model.device().kernel_stats();
  const nlohmann::ordered_json object{{"text", text},
                                      {"prompt_ids", prompt},
                                      {"token_ids", generation.token_ids},
                                      {"finish_reason", llm::to_string(generation.finish_reason)},
                                      {"device", model.device().name()},
                                      {"dtype", to_string(model.dtype())},
                                      {"prefill_seconds", generation.prefill_seconds},
                                      {"decode_seconds", generation.decode_seconds},
                                      {"kernels",
                                       {{"compiled", kernels.compiled},
                                        {"from_disk", kernels.from_disk},
                                        {"launches", kernels.launches}}}};
  return object.dump();
}

std::string summary(const Ids& prompt, const llm::Generation& generation, const llm::Model& model) {
  const std::size_t count = generation.token_ids.size();
  // The first token comes with the prompt.
  const std::string rate = count > 1
                               ? fmt::format(" at {:.1f} tokens/s", static_cast<double>(count - 1) /
                                                                        generation.decode_seconds)
                               : "";
  return fmt::format("[{}, {}] read {} tokens in {:.2f} s, wrote {}{} ({})", model.device().name(),
                     model.dtype(), prompt.size(), generation.prefill_seconds, count, rate,
                     llm::to_string(generation.finish_reason));
}

void report_profile(const Profile& profile, const std::string& path) {
  std::istringstream table(profile.table());
  for (std::string line; std::getline(table, line);) report(line);
  profile.save_trace(path);
}

}  // namespace

void generate(const GenerateArguments& arguments) {
  // The device comes first, so that nothing is downloaded for one that is absent.
  llm::LoadOptions placement{.device =
                                 arguments.device ? Device(*arguments.device) : Device::best()};
  if (arguments.dtype) placement.dtype = parse_dtype(*arguments.dtype);
  const std::string folder = fetch(arguments.model);
  const auto model = llm::load(folder, placement);
  const auto tokenizer = llm::Tokenizer::from_file(folder + "/tokenizer.json");
  const Ids prompt = encode_prompt(arguments, folder, tokenizer);

  llm::GenerateOptions options{.temperature = arguments.temperature,
                               .seed = arguments.seed,
                               .ignore_eos = arguments.ignore_eos};
  options.max_tokens = arguments.max_tokens.value_or(options.max_tokens);
  llm::StreamDecoder decoder(tokenizer);
  if (!arguments.json) {
    options.on_token = [&](std::int32_t id) {
      print(decoder.push(id));
      return true;
    };
  }
  std::optional<Profiler> profiler;
  if (arguments.profile) profiler.emplace(model->device());
  const llm::Generation generation = model->generate(prompt, options);
  print(arguments.json ? as_json(tokenizer.decode(generation.token_ids), prompt, generation, *model)
                       : decoder.finish());
  print("\n");
  report(summary(prompt, generation, *model));
  if (profiler) report_profile(profiler->stop(), *arguments.profile);
}

}  // namespace heddle::cli
