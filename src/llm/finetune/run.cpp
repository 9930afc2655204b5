#include "llm/finetune/run.h"

#include <heddle/train/progress.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>

#include "dist/agreement.h"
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
#include "train/folder.h"

namespace heddle::llm {
namespace tuning {
namespace {

using Clock = std::chrono::steady_clock;

enum class Verdict : std::uint8_t { go_on, save, stop };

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

std::optional<train::State> restore_latest(train::Checkpointer& checkpoints, bool has_ranks) {
  try {
    return checkpoints.restore();
  } catch (const ValueError& error) {
    const std::string_view cause = error.what();
    if (cause.starts_with("restore:")) throw;  // No one checkpoint is at fault.
    fail("{}; remove the folder {}{} to resume from before it", cause.substr(0, cause.find("; ")),
         checkpoints.checkpoints().back(), has_ranks ? ", and its like on each rank," : "");
  }
}

/// What the ranks of a run must have in common.
std::vector<std::string> lines_of(const Identity& identity, const FinetuneOptions& options) {
  std::vector<std::string> lines;
  const Json own{{"eval_every", *options.eval_every}};
  for (const Json* part :
       {&identity.model_hashes, &identity.data_hashes, &identity.settings, &own}) {
    for (const auto& item : part->items())
      lines.push_back(fmt::format("{} {}", item.key(), printed(item.value())));
  }
  return lines;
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

  /// Rank 0 alone has the `folder` and the `log`.
  bool leads() const { return !options.group || options.group->rank() == 0; }

  void all_do(const char* what, const std::function<void()>& work) const {
    dist::all_do(options.group, "finetune", what, work);
  }

  /// The others wait for it, and get what it gives.
  std::string leader_gives(const char* what, const std::function<std::string()>& work) const {
    return dist::together(options.group, "finetune", what,
                          [&] { return leads() ? work() : ""; })[0];
  }

  void leader_does(const char* what, const std::function<void()>& work) const {
    all_do(what, [&] { return leads() ? work() : void(); });
  }

  void open_folder(const std::string& out, const Identity& identity) {
    const Json known = Json::parse(leader_gives("the opening of the folder", [&] {
      const auto& finished = folder.emplace(out, identity).result();
      if (finished) require_result(out, options.full);
      return (finished ? Json{finished->loss, finished->eval_loss.value_or(NAN)} : Json()).dump();
    }));
    checkpoints_path = checkpoints_in(std::filesystem::absolute(out));
    result.total_steps = *options.steps;
    if (known.is_null()) return;
    result.resumed_from = result.steps = result.total_steps;
    result.loss = known[0];
    if (!known[1].is_null()) result.eval_loss = known[1].get<double>();
  }

  void restore() {
    learner->be_tracked_by(
        checkpoints.emplace(checkpoints_path, train::CheckpointerOptions{.group = options.group}));
    if (const auto saved = restore_latest(*checkpoints, options.group.has_value())) {
      io::reading(checkpoints_path, [&] {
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
    return step;
  }

  /// Logs it, and gives what any rank wants: to stop, or else to save.
  Verdict report(const FinetuneStep& step, const std::function<bool()>& goes_on) {
    const auto all = dist::together(options.group, "finetune", "the end of a step", [&] {
      if (leads()) log->add(step);
      const Verdict own = !goes_on() || result.finished() ? Verdict::stop
                          : is_save_due()                 ? Verdict::save
                                                          : Verdict::go_on;
      return std::string(1, static_cast<char>(own));
    });
    return static_cast<Verdict>(std::ranges::max(all).at(0));
  }

  bool is_save_due() const {
    return options.save_every ? result.steps % *options.save_every == 0 : Clock::now() >= next_save;
  }

  void save_checkpoint() {
    const auto start = Clock::now();
    // The log must never be behind a checkpoint.
    leader_does("the syncing of the log", [&] { log->sync(); });
    Json own{{"steps", result.steps}, {"loss", result.loss}};
    if (result.eval_loss) own["eval_loss"] = *result.eval_loss;
    checkpoints->save({.json = own.dump()});
    saved_steps = result.steps;
    leader_does("the drawing of the plot",
                [&] { folder->write_plot(log->plot(result.total_steps)); });
    next_save =
        Clock::now() + std::max<Clock::duration>(kLeastSavingInterval,
                                                 kTrainingPerSaving * (Clock::now() - start));
  }

  /// The last step has no checkpoint, so a kill in here repeats steps that give the same result.
  void conclude() {
    if (!result.finished()) save_checkpoint();
    leader_does("the writing of the result", [&] {
      folder->publish([&](const std::string& place) { learner->save_result(place); });
      if (!result.finished()) return;
      log->sync();
      folder->write_plot(log->plot(result.total_steps));
      folder->finish(result);
    });
    if (!result.finished()) return;
    checkpoints.reset();
    all_do("the removal of the checkpoints", [&] {
      const std::optional<dist::Group>& group = options.group;
      train::RunFolder(checkpoints_path, group ? group->rank() : 0, group ? group->size() : 1)
          .clear();
    });
  }

  FinetuneOptions options;
  std::vector<Example> examples;
  std::vector<Example> held_out;
  FinetuneResult result;
  std::optional<OutFolder> folder;
  std::string checkpoints_path;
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
  if (!load.device) load.device = options.group ? options.group->device() : Device::best();
  if (options.group && options.group->size() == 1) run.options.group.reset();
  const std::int64_t clock = std::stoll(run.leader_gives("the reading of the clock", [&] {
    return std::to_string(recorded_clock(out).value_or(jinja::clock_reading()));
  }));
  std::optional<ModelFiles> files;
  Identity identity{.model = model, .data = data, .clock = clock};
  run.all_do("the reading of the data", [&] {
    files.emplace(resolved.value_or(model));
    identity.data_hashes = run.read_data(*files, data, clock);
    if (options.full) require_plain_weights(*files);
    if (!load.dtype) load.dtype = files->stored_dtype();
    run.options = with_defaults(run.options, run.plan().steps_per_epoch());
    identity.model_hashes = fingerprint_model(files->path());
    identity.settings = deciding_settings(run.options);
  });
  dist::require_same(run.options.group, "finetune", "their model, data or settings",
                     lines_of(identity, run.options));
  run.open_folder(out, identity);
  if (run.result.finished()) return;
  std::shared_ptr<Model> loaded;
  run.all_do("the loading of the model",
             [&] { loaded = load_resolved(model, files->path(), run.options.load); });
  run.learner.emplace(std::move(loaded), run.options);
  run.restore();
  run.learner->join_ranks();
  run.leader_does("the opening of the log", [&] {
    run.folder->begin();
    run.log.emplace(run.folder->log(), run.result.steps);
  });
}

Run::~Run() = default;

const FinetuneResult& Run::result() const { return state_->result; }

std::string Run::summary() const {
  const State& run = *state_;
  std::int64_t tokens = 0;
  std::int64_t supervised = 0;
  const std::optional<dist::Group>& ranks = run.options.group;
  for (const Example& example : run.examples) {
    tokens += std::ssize(example.ids);
    supervised += example.supervised_tokens();
  }
  return fmt::format(
      "[{}, {}{}] training {} parameters on {} examples ({} tokens, {} supervised){}",
      run.options.load.device->name(), *run.options.load.dtype,
      ranks ? fmt::format(", {} ranks on {}", ranks->size(),
                          ranks->backend() == dist::Backend::nccl ? "NCCL" : "Gloo")
            : "",
      run.learner->trained_parameters(), run.examples.size(), tokens, supervised,
      run.held_out.empty() ? "" : fmt::format(", with {} held out", run.held_out.size()));
}

FinetuneResult Run::train(const std::function<bool(const FinetuneStep&)>& on_step) {
  State& run = *state_;
  if (run.result.finished()) return run.result;
  std::optional<train::Progress> bar;
  if (run.options.progress && run.leads())
    bar.emplace("step", run.result.total_steps, run.result.steps);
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
    const Verdict verdict = run.report(step, [&] {
      try {
        return !on_step || on_step(step);
      } catch (const std::exception&) {
        objection = std::current_exception();
        return false;
      }
    });
    if (verdict == Verdict::stop) break;
    if (verdict == Verdict::save) run.save_checkpoint();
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
