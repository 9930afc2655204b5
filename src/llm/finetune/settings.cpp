#include "llm/finetune/settings.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "io/quote.h"

namespace heddle::llm::tuning {
namespace {

constexpr std::array<std::string_view, 3> kSchedules{"cosine", "linear", "constant"};
constexpr std::int64_t kMostSteps = 1'000'000'000;

void require_count(const char* name, std::optional<std::int64_t> count, std::int64_t least = 1,
                   std::int64_t most = kMostSteps) {
  HEDDLE_REQUIRE(!count || (*count >= least && *count <= most),
                 "finetune: {} must be from {} to {}, not {}", name, least, most, *count);
}

void require_amount(const char* name, double amount) {
  HEDDLE_REQUIRE(std::isfinite(amount) && amount >= 0,
                 "finetune: {} must be finite and not negative, not {}", name, amount);
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json lora_settings(const LoraOptions& lora) {
  return {{"lora_rank", lora.rank},
          {"lora_alpha", lora.alpha.value_or(2 * double(lora.rank))},
          {"lora_dropout", lora.dropout},
          {"rslora", lora.rslora},
          {"targets", std::set(lora.targets.begin(), lora.targets.end())}};
}

}  // namespace

void check_options(const FinetuneOptions& options) {
  HEDDLE_REQUIRE(!options.steps || !options.epochs, "finetune: give steps or epochs, not both");
  require_count("steps", options.steps);
  const double epochs = options.epochs.value_or(1);
  HEDDLE_REQUIRE(epochs > 0 && epochs <= kMostSteps,
                 "finetune: epochs must be above 0 and at most {}, not {}", kMostSteps, epochs);
  require_count("batch_size", options.batch_size);
  require_count("warmup_steps", options.warmup_steps, 0);
  require_count("micro_batch_tokens", options.micro_batch_tokens);
  require_count("eval_every", options.eval_every);
  require_count("save_every", options.save_every);
  require_count("lora_rank", options.lora.rank, 1, LoraOptions::kLargestRank);
  require_amount("learning_rate", options.learning_rate.value_or(1));
  HEDDLE_REQUIRE(options.learning_rate != 0, "finetune: a learning_rate of 0 would learn nothing");
  require_amount("weight_decay", options.weight_decay);
  require_amount("max_grad_norm", options.max_grad_norm);
  HEDDLE_REQUIRE(options.eval_fraction >= 0 && options.eval_fraction < 1,
                 "finetune: eval_fraction must be at least 0 and below 1, not {}",
                 options.eval_fraction);
  HEDDLE_REQUIRE(!options.eval_data || options.eval_fraction == 0,
                 "finetune: give eval_data or eval_fraction, not both");
  HEDDLE_REQUIRE(!options.eval_every || options.eval_data || options.eval_fraction > 0,
                 "finetune: eval_every needs eval_data or eval_fraction");
  if (!options.full) return;
  HEDDLE_REQUIRE(lora_settings(options.lora) == lora_settings({}),
                 "finetune: full trains no adapter, so it takes none of LoRA's options");
  HEDDLE_REQUIRE(!options.load.quantize,
                 "finetune: full cannot train quantised weights; leave out full or quantize");
}

FinetuneOptions with_defaults(FinetuneOptions options, std::int64_t steps_per_epoch) {
  // The last factor keeps 1.1 epochs of 10 steps from being 12.
  const double exact = options.epochs.value_or(3) * double(steps_per_epoch) * (1 - 1e-12);
  const std::int64_t steps = options.steps.value_or(std::llround(std::ceil(std::min(exact, 1e18))));
  require_count("steps", steps);
  options.steps = steps;
  options.learning_rate = options.learning_rate.value_or(options.full ? 2e-5 : 3e-4);
  options.warmup_steps = options.warmup_steps.value_or(steps / 20);
  HEDDLE_REQUIRE(*options.warmup_steps <= steps,
                 "finetune: warmup_steps is {}, and the run has only {} steps",
                 *options.warmup_steps, steps);
  options.eval_every = options.eval_every.value_or((steps + 9) / 10);
  return options;
}

optim::LrSchedule schedule_of(const FinetuneOptions& options) {
  using optim::LrSchedule;
  const std::int64_t rest = std::max<std::int64_t>(*options.steps - *options.warmup_steps, 1);
  const std::array all{LrSchedule::cosine(rest), LrSchedule::linear(rest), LrSchedule::constant()};
  return all.at(static_cast<int>(options.schedule)).with_warmup(*options.warmup_steps);
}

Json deciding_settings(const FinetuneOptions& options) {
  const auto& quantize = options.load.quantize;
  Json settings{{"full", options.full},
                {"dtype", to_string(*options.load.dtype)},
                {"quantize", quantize ? Json(blas::to_string(*quantize)) : Json()},
                {"raw", options.examples.raw},
                {"system", or_null(options.examples.system)},
                {"max_length", or_null(options.examples.max_length)},
                {"truncate", options.examples.truncate},
                {"steps", *options.steps},
                {"batch_size", options.batch_size},
                {"learning_rate", *options.learning_rate},
                {"schedule", kSchedules.at(static_cast<int>(options.schedule))},
                {"warmup_steps", *options.warmup_steps},
                {"weight_decay", options.weight_decay},
                {"max_grad_norm", options.max_grad_norm},
                {"seed", options.seed},
                {"eval_fraction", options.eval_fraction}};
  if (!options.full) settings.update(lora_settings(options.lora));
  return settings;
}

FinetuneSchedule parse_schedule(std::string_view name) {
  const auto* found = std::ranges::find(kSchedules, name);
  HEDDLE_REQUIRE(found != kSchedules.end(), "finetune: the schedule is one of {}, not {}",
                 fmt::join(kSchedules, ", "), io::quote(name));
  return static_cast<FinetuneSchedule>(found - kSchedules.begin());
}

}  // namespace heddle::llm::tuning
