#include <heddle/data/images.h>
#include <heddle/llm.h>
#include <heddle/runtime/autotune.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/fail.h"
#include "base/settings.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/messages.h"
#include "cli/model.h"

namespace heddle::cli {
namespace {

using Ids = std::vector<std::int32_t>;

/// The library is silent about decisions that it cannot use, and this user has asked for them.
void check_tuning_file(const Device& device) {
  const auto file = setting("HEDDLE_TUNING_FILE");
  if (!file || autotune::mode() == autotune::Mode::off) return;
  const auto applies = [&](const autotune::Report& decision) {
    return decision.applies_to(device);
  };
  if (std::ranges::any_of(autotune::load(*file), applies)) return;
  report(fmt::format("heddle: {} has no decision for this build on {}; run `heddle tune` here",
                     *file, device.description()));
}

Ids encode_prompt(const GenerateArguments& arguments, const std::string& folder,
                  const llm::Tokenizer& tokenizer) {
  const auto chat = arguments.raw ? std::nullopt : llm::ChatTemplate::from_model(folder);
  if (!chat) {
    HEDDLE_REQUIRE(!arguments.system,
                   "generate: --system needs a chat template, and this model has none");
    return tokenizer.encode(arguments.prompt);
  }
  io::OrderedJson messages = new_conversation(arguments.system);
  messages.push_back(user_message(arguments.prompt, arguments.images.size()));
  return chat_prompt(messages, *chat, tokenizer).ids;
}

std::string as_json(const Ids& prompt, const llm::Generation& generation, const llm::Model& model) {
  const KernelStats kernels = model.device().kernel_stats();
  const nlohmann::ordered_json object{{"text", generation.text},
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

std::string summary(const llm::Generation& generation, const llm::Model& model) {
  const std::size_t count = generation.token_ids.size();
  // The first token comes with the prompt.
  const std::string rate = count > 1
                               ? fmt::format(" at {:.1f} tokens/s", static_cast<double>(count - 1) /
                                                                        generation.decode_seconds)
                               : "";
  return fmt::format("[{}, {}] read {} tokens in {:.2f} s, wrote {}{} ({})", model.device().name(),
                     model.dtype(), generation.prompt_tokens, generation.prefill_seconds, count,
                     rate, llm::to_string(generation.finish_reason));
}

void report_profile(const Profile& profile, const std::string& path) {
  std::istringstream table(profile.table());
  for (std::string line; std::getline(table, line);) report(line);
  profile.save_trace(path);
}

}  // namespace

void generate(const GenerateArguments& arguments) {
  llm::GenerateOptions options = generate_options(arguments.sampling);
  llm::EngineOptions settings{.max_sequences = 1};
  if (arguments.adapter) settings.adapters[options.adapter.emplace("only")] = *arguments.adapter;
  llm::Prompt prompt;
  for (const std::string& file : arguments.images) prompt.images.push_back(data::read_image(file));
  const auto [folder, placement] =
      find_model(arguments.model, arguments.device, arguments.dtype, arguments.quantize);
  llm::Engine engine = llm::Engine::load(folder, placement, settings);
  const llm::Model& model = engine.model();
  check_tuning_file(model.device());
  HEDDLE_REQUIRE(prompt.images.empty() || model.info().takes_images,
                 "generate: this model takes no images");
  prompt.ids = encode_prompt(arguments, folder, engine.tokenizer().value());

  std::optional<Profiler> profiler;
  if (arguments.profile) profiler.emplace(model.device());
  llm::Request request = engine.submit(prompt, options);
  while (const std::optional<llm::Token> token = request.next()) {
    if (!arguments.json) print(token->text);
  }
  const llm::Generation generation = request.result();
  print((arguments.json ? as_json(prompt.ids, generation, model) : "") + "\n");
  report(summary(generation, model));
  if (profiler) report_profile(profiler->stop(), *arguments.profile);
}

}  // namespace heddle::cli
