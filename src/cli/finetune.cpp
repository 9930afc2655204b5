#include <sstream>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/model.h"
#include "cli/stop_signals.h"
#include "llm/finetune/run.h"
#include "llm/finetune/settings.h"

namespace heddle::cli {
namespace {

llm::LoraOptions lora_options(const FinetuneArguments& arguments) {
  llm::LoraOptions lora{.alpha = arguments.alpha, .rslora = arguments.rslora};
  lora.rank = arguments.rank.value_or(lora.rank);
  lora.dropout = arguments.dropout.value_or(lora.dropout);
  for (const std::string& list : arguments.targets) {
    // With the last comma, an empty name is kept and refused, where no name would mean every layer.
    std::istringstream names(list + ",");
    for (std::string name; std::getline(names >> std::ws, name, ',');) lora.targets.push_back(name);
  }
  return lora;
}

llm::FinetuneOptions finetune_options(const FinetuneArguments& arguments) {
  llm::FinetuneOptions options{
      .examples = {arguments.raw, arguments.system, arguments.max_length, arguments.truncate},
      .lora = lora_options(arguments),
      .full = arguments.full,
      .steps = arguments.steps,
      .epochs = arguments.epochs,
      .learning_rate = arguments.learning_rate,
      .warmup_steps = arguments.warmup_steps,
      .eval_data = arguments.eval_data,
      .checkpoint_activations = arguments.checkpoint_activations,
      .eval_every = arguments.eval_every,
      .save_every = arguments.save_every,
      .progress = true};
  const auto take = [](auto& option, const auto& given) { option = given.value_or(option); };
  take(options.batch_size, arguments.batch_size);
  take(options.weight_decay, arguments.weight_decay);
  take(options.max_grad_norm, arguments.max_grad_norm);
  take(options.seed, arguments.seed);
  take(options.eval_fraction, arguments.eval_fraction);
  take(options.micro_batch_tokens, arguments.micro_batch_tokens);
  if (arguments.schedule) options.schedule = llm::tuning::parse_schedule(*arguments.schedule);
  return options;
}

std::string describe_losses(const llm::FinetuneResult& result) {
  return fmt::format("loss {:.4f}{}", result.loss,
                     result.eval_loss ? fmt::format(", held out {:.4f}", *result.eval_loss) : "");
}

void run_finetuning(const FinetuneArguments& arguments) {
  llm::FinetuneOptions options = finetune_options(arguments);
  if (const auto launched = dist::Rendezvous::from_environment())
    options.group.emplace(*launched, dist::GroupOptions{.device = arguments.device});
  const bool speaks = !options.group || options.group->rank() == 0;
  const FoundModel found =
      find_model(arguments.model, options.group ? options.group->device().name() : arguments.device,
                 arguments.dtype, arguments.quantize);
  options.load = found.placement;
  llm::tuning::Run run(arguments.model, arguments.data, arguments.out, options, found.folder);
  const llm::FinetuneResult before = run.result();
  if (before.finished()) {
    if (!speaks) return;
    return print(fmt::format("{} has already finished its {} ({})\n", arguments.out,
                             count_of(before.steps, "step"), describe_losses(before)));
  }
  std::signal(SIGPIPE, SIG_IGN);  // Ctrl-C also ends a `tee`, before the run has saved.
  const StopSignals signals({SIGINT, SIGTERM, SIGHUP});
  if (speaks) report(run.summary());
  if (speaks && before.steps > 0) report(fmt::format("resuming after step {}", before.steps));
  const llm::FinetuneResult result = run.train([&](const auto&) { return !signals.caught(); });
  if (!result.finished()) {
    fail<Error>("finetune: stopped and saved after step {} of {}; the same command resumes",
                result.steps, result.total_steps);
  }
  if (!speaks) return;
  print(fmt::format("{} holds the {} after {} ({})\n", arguments.out,
                    arguments.full ? "model" : "adapter", count_of(result.steps, "step"),
                    describe_losses(result)));
}

}  // namespace

void finetune(const FinetuneArguments& arguments) {
  try {
    run_finetuning(arguments);
  } catch (const ValueError& error) {
    // Each bad row has a line of its own.
    std::string rest = error.what();
    for (std::size_t end = 0; (end = rest.find('\n')) != rest.npos; rest.erase(0, end + 1))
      report("heddle: " + rest.substr(0, end));
    throw ValueError(rest);
  }
}

}  // namespace heddle::cli
