#include "llm/finetune/run.h"

#include <heddle/train/progress.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>

#include "io/shards.h"
#include "llm/adapters/places.h"
#include "llm/finetune/data_file.h"
#include "llm/finetune/fingerprint.h"
#include "llm/finetune/learner.h"
#include "llm/finetune/log.h"
#include "llm/finetune/out_folder.h"
#include "llm/finetune/settings.h"
#include "llm/jinja/clock.h"
#include "llm/load.h"

namespace heddle::llm {
namespace tuning {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::minutes kLeastSavingInterval{1};
// Saving by the clock takes at most a twentieth of the time.
constexpr int kTrainingPerSaving = 20;

void require_result(const std::string& out, bool is_full) {
  const auto has = [&](const char* file) {
    std::error_code ignored;
    return std::filesystem::exists(out + "/" + file, ignored);
  };
  HEDDLE_REQUIRE(
      is_full ? has(io::kWeightsFile) || has(io::kWeightsIndexFile) : has(kAdapterWeightsFile),
      "finetune: the run in {} has finished, but its weights are gone; name a new folder", out);
}

void require_plain_weights(const ModelFiles& files) {
  HEDDLE_REQUIRE(!files.is_gguf(),
                 "finetune: full needs a model's folder, and not a GGUF file; train an adapter, or "
                 "start from the model in 16 bits");
  for (const auto& [name, weight] : files.weights({})) {
    HEDDLE_REQUIRE(
        !weight.quantized,
        "finetune: full cannot train quantised weights, such as {}; train an adapter, or "
        "start from the model in 16 bits",
        name);
  }
}

std::optional<train::State> restore_latest(train::Checkpointer& checkpoints) {
  try {
    return checkpoints.restore();
  } catch (const ValueError& error) {
    const std::string_view cause = error.what();
    fail("{}; remove the folder {} to resume from before it", cause.substr(0, cause.find("; ")),
         checkpoints.checkpoints().back());
  }
}

/// `rate` is in tokens a second.
std::string progress_note(const FinetuneStep& step, double rate, std::optional<double> eval_loss) {
  const double mib = double(step.peak_memory_bytes) / (1 << 20);
  return fmt::format(
      "loss {:.3f}, {:.0f} tokens/s, {}{}", step.loss, rate,
      mib < 1024 ? fmt::format("{:.0f} MiB", mib) : fmt::format("{:.1f} GiB", mib / 1024),
      eval_loss ? fmt::format(", held out {:.3f}", *eval_loss) : "");
}

}  // namespace

struct Run::State {
  /// Gives the files' hashes.
  Json read_data(const ModelFiles& files, const std::string& data, std::int64_t clock) {
    const jinja::StoppedClock stopped(clock);
    const Encoder encoder(files, options.examples);
    DataFile file(data, encoder);
    Json hashes{{"data", file.hash}};
    if (options.eval_fraction > 0) held_out = file.take_share(options.eval_fraction, options.seed);
    examples = file.take_examples();
    if (options.eval_data) {
      DataFile other(*options.eval_data, encoder);
      hashes["eval_data"] = other.hash;
      held_out = other.take_examples();
    }
    return hashes;
  }

  Plan plan() const { return {std::ssize(examples), options.batch_size, options.seed}; }

  void restore() {
    learner->be_tracked_by(checkpoints.emplace(folder->checkpoints()));
    if (const std::optional<train::State> saved = restore_latest(*checkpoints)) {
      io::reading(folder->checkpoints(), [&] {
        const Json own = io::parse_ordered_json(saved->json);
        result.resumed_from = result.steps = own.at("steps").get<std::int64_t>();
        result.loss = own.at("loss").get<double>();
        if (const Json* loss = io::find_member(own, "eval_loss"))
          result.eval_loss = loss->get<double>();
      });
    }
    saved_steps = result.steps;
  }

  void require_finite(double number, const char* name) const {
    HEDDLE_REQUIRE(
        std::isfinite(number),
        "finetune: the {} is {} at step {}, and {}; try a lower learning_rate{} in a new "
        "folder",
        name, number, result.steps + 1,
        saved_steps > 0 ? fmt::format("the checkpoint of step {} is kept", saved_steps)
                        : "nothing has been saved",
        options.load.dtype == DType::f16 ? " or the dtype bf16" : "");
  }

  FinetuneStep take_step() {
    const auto start = Clock::now();
    FinetuneStep step = learner->learn(result.steps, examples, plan().batch(result.steps));
    step.seconds = std::chrono::duration<double>(Clock::now() - start).count();
    require_finite(step.loss, "loss");
    require_finite(step.grad_norm, "gradients' norm");
    step.step = result.steps + 1;
    step.epoch = result.steps / plan().steps_per_epoch() + 1;
    step.total_steps = result.total_steps;
    if (!held_out.empty() &&
        (step.step % *options.eval_every == 0 || step.step == step.total_steps)) {
      step.eval_loss = learner->evaluate(held_out);
      require_finite(*step.eval_loss, "held-out loss");
      result.eval_loss = step.eval_loss;
    }
    step.peak_memory_bytes = options.load.device->memory_stats().peak_allocated_bytes;
    result.steps = step.step;
    result.loss = step.loss;
    log->add(step);
    return step;
  }

  bool is_save_due() const {
    return options.save_every ? result.steps % *options.save_every == 0 : Clock::now() >= next_save;
  }

  void save_checkpoint() {
    const auto start = Clock::now();
    // The log must never be behind a checkpoint.
    log->sync();
    Json own{{"steps", result.steps}, {"loss", result.loss}};
    if (result.eval_loss) own["eval_loss"] = *result.eval_loss;
    checkpoints->save({.json = own.dump()});
    saved_steps = result.steps;
    folder->write_plot(log->plot(result.total_steps));
    next_save =
        Clock::now() + std::max<Clock::duration>(kLeastSavingInterval,
                                                 kTrainingPerSaving * (Clock::now() - start));
  }

  /// The last step has no checkpoint, so a kill in here repeats steps that give the same result.
  void conclude() {
    if (!result.finished()) save_checkpoint();
    folder->publish([&](const std::string& place) { learner->save_result(place); });
    if (!result.finished()) return;
    log->sync();
    folder->write_plot(log->plot(result.total_steps));
    const std::vector<std::string> saves = checkpoints->checkpoints();
    checkpoints.reset();
    folder->finish(result, saves);
  }

  FinetuneOptions options;
  std::vector<Example> examples;
  std::vector<Example> held_out;
  FinetuneResult result;
  std::optional<OutFolder> folder;
  std::optional<Learner> learner;
  std::optional<train::Checkpointer> checkpoints;
  std::optional<StepLog> log;
  std::int64_t saved_steps = 0;
  Clock::time_point next_save;
};

Run::Run(const std::string& model, const std::string& data, const std::string& out,
         const FinetuneOptions& options, const std::optional<std::string>& resolved)
    : state_(std::make_unique<State>()) {
  check_options(options);
  State& run = *state_;
  run.options = options;
  LoadOptions& load = run.options.load;
  if (!load.device) load.device = Device::best();
  const ModelFiles files(resolved.value_or(model));
  const std::int64_t clock = recorded_clock(out).value_or(jinja::clock_reading());
  Json data_hashes = run.read_data(files, data, clock);
  if (options.full) require_plain_weights(files);
  if (!load.dtype) load.dtype = files.stored_dtype();
  run.options = with_defaults(run.options, run.plan().steps_per_epoch());
  run.folder.emplace(out, Identity{model, data, fingerprint_model(files.path()),
                                   std::move(data_hashes), deciding_settings(run.options), clock});
  run.result = run.folder->result().value_or(FinetuneResult{.total_steps = *run.options.steps});
  if (run.result.finished()) {
    require_result(out, options.full);
    return;
  }
  run.learner.emplace(load_resolved(model, files.path(), run.options.load), run.options);
  run.restore();
  run.folder->begin();
  run.log.emplace(run.folder->log(), run.result.steps);
}

Run::~Run() = default;

const FinetuneResult& Run::result() const { return state_->result; }

std::string Run::summary() const {
  const State& run = *state_;
  std::int64_t tokens = 0;
  std::int64_t supervised = 0;
  for (const Example& example : run.examples) {
    tokens += std::ssize(example.ids);
    supervised += example.supervised_tokens();
  }
  return fmt::format(
      "[{}, {}] training {} parameters on {} examples ({} tokens, {} supervised){}",
      run.options.load.device->name(), *run.options.load.dtype, run.learner->trained_parameters(),
      run.examples.size(), tokens, supervised,
      run.held_out.empty() ? "" : fmt::format(", with {} held out", run.held_out.size()));
}

FinetuneResult Run::train(const std::function<bool(const FinetuneStep&)>& on_step) {
  State& run = *state_;
  if (run.result.finished()) return run.result;
  std::optional<train::Progress> bar;
  if (run.options.progress) bar.emplace("step", run.result.total_steps, run.result.steps);
  run.next_save = Clock::now() + kLeastSavingInterval;
  // Running sums in which the first steps, which compile kernels, soon fade.
  double tokens = 0;
  double seconds = 0;
  std::exception_ptr objection;
  while (true) {
    const FinetuneStep step = run.take_step();
    tokens = tokens / 2 + double(step.tokens);
    seconds = seconds / 2 + step.seconds;
    if (bar) {
      bar->set_note(progress_note(step, tokens / seconds, run.result.eval_loss));
      bar->advance();
    }
    try {
      if ((on_step && !on_step(step)) || run.result.finished()) break;
    } catch (const std::exception&) {
      objection = std::current_exception();
      break;
    }
    if (run.is_save_due()) run.save_checkpoint();
  }
  bar.reset();
  run.conclude();
  if (objection) std::rethrow_exception(objection);
  return run.result;
}

}  // namespace tuning

FinetuneResult finetune(const std::string& model, const std::string& data, const std::string& out,
                        const FinetuneOptions& options,
                        const std::function<bool(const FinetuneStep&)>& on_step) {
  return tuning::Run(model, data, out, options).train(on_step);
}

}  // namespace heddle::llm
