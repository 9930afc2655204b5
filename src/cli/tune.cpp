#include <algorithm>
#include <filesystem>
#include <random>

#include "base/fail.h"
#include "base/files.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/model.h"
#include "libs/blas/tuning.h"
#include "llm/engine/limits.h"
#include "runtime/tuning/calibrate.h"

namespace heddle::cli {
namespace {

// Compiling counts, and no one is waiting for an answer here.
constexpr double kTuningBudgetSeconds = 60;
constexpr std::int64_t kCheckedTokens = 16;

/// Before the work, which takes minutes.
void check_output_path(const std::filesystem::path& path) {
  std::error_code unknown;
  file_to_replace("tune", path);
  HEDDLE_REQUIRE(path.has_filename() && std::filesystem::is_directory(
                                            std::filesystem::absolute(path).parent_path(), unknown),
                 "tune: --out {} must name a file in a folder that exists", path.string());
}

/// Answers a prompt of each length that has decisions of its own, and gives all the answers'
/// tokens. The model is loaded anew, as its captured step would keep the kernels of earlier
/// decisions.
std::vector<std::int32_t> answer_prompts(const FoundModel& found, std::int64_t longest,
                                         std::int64_t answer_tokens, bool shows_progress) {
  const auto model = llm::load(found.folder, found.placement);
  const llm::ModelInfo& info = model->info();
  longest = std::min({longest, llm::default_step_tokens(model->device()), info.context_length - 1});
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::vector<std::int32_t> prompt;
  std::vector<std::int32_t> answers;
  while (std::ssize(prompt) < longest) {
    const std::int64_t length = std::min(blas::row_bucket(std::ssize(prompt) + 1), longest);
    while (std::ssize(prompt) < length)
      prompt.push_back(static_cast<std::int32_t>(random() % info.vocabulary_size));
    if (shows_progress) report(fmt::format("tuning for a prompt of length {}", length));
    const llm::Generation answer = model->generate(
        prompt, {.max_tokens = answer_tokens, .temperature = 0, .ignore_eos = true});
    answers.insert(answers.end(), answer.token_ids.begin(), answer.token_ids.end());
  }
  return answers;
}

std::string tally(const std::vector<autotune::Report>& reports) {
  const auto with = [&](autotune::Verdict verdict) {
    return std::ranges::count_if(reports, [&](const autotune::Report& one) {
      return std::ranges::count(one.trials, verdict, &autotune::Trial::verdict) > 0;
    });
  };
  const auto put_off = std::ranges::count(reports, "", &autotune::Report::winner);
  return fmt::format(
      "decided: {}, quicker than the default: {}, withdrawn for changing a "
      "generation: {}, put off: {}, with a candidate that failed: {}",
      std::ssize(reports) - put_off, with(autotune::Verdict::won),
      with(autotune::Verdict::changed_results), put_off, with(autotune::Verdict::failed));
}

/// A run that was hindered must neither pass for a good one nor replace its file.
std::optional<std::string> find_problem(const autotune::Calibration& calibration) {
  for (const autotune::Report& one : calibration.reports) {
    const auto failed =
        std::ranges::find(one.trials, autotune::Verdict::failed, &autotune::Trial::verdict);
    if (!one.winner.empty() || failed == one.trials.end()) continue;
    return fmt::format("{} of {} failed, so tuning is incomplete and no file is written: {}",
                       failed->candidate.name, one.operation, failed->detail);
  }
  if (calibration.timed) return std::nullopt;
  return "no candidate was timed, so nothing is stored or written; raise --budget or "
         "--prompt-tokens";
}

}  // namespace

void tune(const TuneArguments& arguments) {
  const std::int64_t longest = arguments.prompt_tokens.value_or(INT64_MAX);
  const std::int64_t answer_tokens = arguments.max_tokens.value_or(kCheckedTokens);
  autotune::Policy policy{.budget_seconds = arguments.budget.value_or(kTuningBudgetSeconds)};
  policy.pairs = arguments.pairs.value_or(policy.pairs);
  autotune::set_policy(policy);
  HEDDLE_REQUIRE(longest > 0, "tune: --prompt-tokens must be 1 or more");
  HEDDLE_REQUIRE(answer_tokens > 0, "tune: --max-tokens must be 1 or more");
  if (arguments.out) check_output_path(*arguments.out);
  const FoundModel found = find_model(arguments.model, arguments.device, arguments.dtype);

  int checks = 0;
  const autotune::Calibration calibration =
      autotune::calibrate([&] { answer_prompts(found, longest, 1, true); },
                          [&] {
                            report(fmt::format("comparing generations, round {}", ++checks));
                            return answer_prompts(found, longest, answer_tokens, false);
                          });
  const std::optional<std::string> problem = find_problem(calibration);
  // Before printing, which a closed pipe can end.
  if (arguments.out && !problem) autotune::save(*arguments.out, calibration.reports);
  for (const autotune::Report& decision : calibration.reports) print(decision.text());
  report(tally(calibration.reports));
  if (problem) fail<Error>("tune: {}", *problem);
  if (calibration.cached) return;
  if (!arguments.out) {
    fail<IoError>(
        "tune: the cache cannot take the decisions; set HEDDLE_CACHE_DIR to a folder "
        "that only you can write to, or pass --out");
  }
  report(fmt::format("the cache cannot take the decisions; set HEDDLE_TUNING_FILE to {}",
                     *arguments.out));
}

}  // namespace heddle::cli
