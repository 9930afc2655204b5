// A whole fine-tuning run, from a file of examples to a folder that is ready to serve.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include <heddle/dist/group.h>
#include <heddle/llm/examples.h>
#include <heddle/llm/lora.h>
#include <heddle/llm/model.h>

namespace heddle::llm {

/// How the learning rate goes on after its warm-up. The first two fall to 0.
enum class FinetuneSchedule : std::uint8_t { cosine, linear, constant };

struct FinetuneOptions {
  LoadOptions load = {};
  ExampleOptions examples = {};
  LoraOptions lora = {};
  /// Trains every weight, and no adapter. The weights cannot be quantised.
  bool full = false;

  /// Give at most one of these two. With neither, it is 3 epochs. A fraction of one is rounded up
  /// to whole steps.
  std::optional<std::int64_t> steps = {};
  std::optional<double> epochs = {};
  /// The examples of a step. An epoch's last step takes those that are left.
  std::int64_t batch_size = 8;
  /// AdamW's. Where it is left out, it is 3e-4, or 2e-5 with `full`.
  std::optional<double> learning_rate = {};
  FinetuneSchedule schedule = FinetuneSchedule::cosine;
  /// A twentieth of the steps where it is left out.
  std::optional<std::int64_t> warmup_steps = {};
  /// Of matrices only.
  double weight_decay = 0;
  /// 0 turns clipping off.
  double max_grad_norm = 1;
  /// Decides the adapter's start, the order of the examples, dropout and what is held out.
  std::uint64_t seed = 0;

  /// Rows to evaluate on and not to learn: a file of their own, or this share of the data's.
  std::optional<std::string> eval_data = {};
  double eval_fraction = 0;

  // The rest, and the device, may change when a run is resumed.

  /// A step's examples are packed into passes of up to this many tokens. A longer one goes alone.
  std::int64_t micro_batch_tokens = 4096;
  /// See `LossOptions`.
  bool checkpoint_activations = false;
  /// In steps; a tenth of them where it is left out. The last step is always evaluated.
  std::optional<std::int64_t> eval_every = {};
  /// In steps. Where it is left out, it saves every minute, or less often if saving is slow.
  std::optional<std::int64_t> save_every = {};
  /// Draws a progress bar on standard error.
  bool progress = false;

  /// Its ranks make the same call, and share each step's examples, so the run is that of one
  /// process. Rank 0 writes the result, the log and the bar; `on_step` runs on all, and any can
  /// stop them. The device is the group's unless one is given. A run resumes with as many ranks.
  std::optional<dist::Group> group = {};
};

/// A step that has been taken.
struct FinetuneStep {
  /// Both count from 1.
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  std::int64_t total_steps = 0;
  /// The mean over all the step's supervised tokens, before its update.
  double loss = 0;
  /// The same over the held-out examples, after the update.
  std::optional<double> eval_loss = {};
  double learning_rate = 0;
  /// Before clipping.
  double grad_norm = 0;
  std::int64_t tokens = 0;
  std::int64_t supervised_tokens = 0;
  /// Without evaluation and saving.
  double seconds = 0;
  /// The device's, so far.
  std::int64_t peak_memory_bytes = 0;
};

struct FinetuneResult {
  /// The steps that had been taken before this call, and those that have been now.
  std::int64_t resumed_from = 0;
  std::int64_t steps = 0;
  std::int64_t total_steps = 0;
  /// The latest of each.
  double loss = 0;
  std::optional<double> eval_loss = {};

  bool finished() const { return steps == total_steps; }
};

/// Trains `model` (see `load`) on the file `data` (see `read_examples`), and leaves in the folder
/// `out` a PEFT adapter, or with `full` a model, beside a log and a plot of the loss. It reseeds
/// the generators of "cpu" and of the device.
///
/// `on_step` returns false to save and stop. An exception that it throws does that too, and then
/// reaches the caller. The same call again resumes, and changes nothing once the run has finished.
///
/// Before it trains, it throws `ValueError` for a bad option or row, for a folder that holds
/// something else, and naming whatever differs from the run that is there; and `IoError` where
/// another run is using the folder. A loss that is not finite throws `ValueError`, and leaves the
/// last checkpoint.
FinetuneResult finetune(const std::string& model, const std::string& data, const std::string& out,
                        const FinetuneOptions& options = {},
                        const std::function<bool(const FinetuneStep&)>& on_step = {});

}  // namespace heddle::llm
