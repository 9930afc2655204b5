// Whole fine-tuning runs.
#include <heddle/llm.h>

#include <future>
#include <semaphore>
#include <thread>

#include "fields.h"
#include "llm/finetune/run.h"
#include "llm/finetune/settings.h"
#include "llm_options.h"

namespace heddle::python {
namespace {

using llm::FinetuneResult;
using llm::FinetuneStep;

/// Python raises `KeyboardInterrupt` only on its main thread, and there in the midst of any tensor
/// call. So another thread trains, and this one looks for signals between steps, where the run can
/// save. It is called without the GIL.
FinetuneResult train_on_thread(llm::tuning::Run& run, const std::optional<nb::callable>& on_step) {
  std::binary_semaphore asked(0);
  std::binary_semaphore answered(0);
  const FinetuneStep* step = nullptr;
  bool goes_on = true;
  std::packaged_task<FinetuneResult()> training([&] {
    return run.train([&](const FinetuneStep& taken) {
      step = &taken;
      asked.release();
      answered.acquire();
      return goes_on;
    });
  });
  std::future<FinetuneResult> result = training.get_future();
  const std::jthread thread([&] {
    training();
    step = nullptr;
    asked.release();
  });
  std::exception_ptr raised;
  for (asked.acquire(); step != nullptr; asked.acquire()) {
    try {
      goes_on = with_gil([&] {
        throw_signal();
        const nb::object verdict = on_step ? (*on_step)(FinetuneStep(*step)) : nb::none();
        return verdict.is_none() || static_cast<bool>(nb::bool_(verdict));
      });
    } catch (const std::exception&) {
      raised = std::current_exception();
      goes_on = false;
    }
    answered.release();
  }
  // A failure to save matters more than the reason for stopping.
  const FinetuneResult reached = result.get();
  if (raised) std::rethrow_exception(raised);
  return reached;
}

std::optional<dist::Group> to_group(nb::handle group) {
  if (group.is_none()) return std::nullopt;
  return nb::cast<dist::Group>(
      nb::module_::import_("heddle.distributed._groups").attr("native_group")(group));
}

void bind_reports(nb::module_& module) {
  nb::class_<FinetuneStep> step(module, "FinetuneStep", "A step that has been taken.");
  step.def_ro("step", &FinetuneStep::step)
      .def_ro("epoch", &FinetuneStep::epoch)
      .def_ro("total_steps", &FinetuneStep::total_steps)
      .def_ro("loss", &FinetuneStep::loss)
      .def_ro("eval_loss", &FinetuneStep::eval_loss)
      .def_ro("learning_rate", &FinetuneStep::learning_rate)
      .def_ro("grad_norm", &FinetuneStep::grad_norm)
      .def_ro("tokens", &FinetuneStep::tokens)
      .def_ro("supervised_tokens", &FinetuneStep::supervised_tokens)
      .def_ro("seconds", &FinetuneStep::seconds)
      .def_ro("peak_memory_bytes", &FinetuneStep::peak_memory_bytes);
  def_repr(step, {"step", "total_steps", "epoch", "loss", "eval_loss"});
  nb::class_<FinetuneResult> result(module, "FinetuneResult", "How far a run has come.");
  result.def_ro("resumed_from", &FinetuneResult::resumed_from)
      .def_ro("steps", &FinetuneResult::steps)
      .def_ro("total_steps", &FinetuneResult::total_steps)
      .def_ro("loss", &FinetuneResult::loss)
      .def_ro("eval_loss", &FinetuneResult::eval_loss)
      .def_prop_ro("finished", &FinetuneResult::finished);
  def_repr(result, {"resumed_from", "steps", "total_steps", "loss", "eval_loss"});
}

}  // namespace

void bind_finetune(nb::module_& module) {
  using Count = std::optional<std::int64_t>;
  using Real = std::optional<double>;
  using Text = std::optional<std::string>;
  bind_reports(module);
  module.def(
      "read_examples",
      [](nb::handle model, nb::handle data, bool raw, const Text& system, Count max_length,
         bool truncate) {
        const std::string model_path = to_path(model);
        const std::string data_path = to_path(data);
        return without_gil([&] {
          return llm::read_examples(model_path, data_path, {raw, system, max_length, truncate});
        });
      },
      "model"_a, "data"_a, nb::kw_only(), "raw"_a = false, "system"_a = nb::none(),
      "max_length"_a = nb::none(), "truncate"_a = false,
      "The examples of a JSON Lines, JSON or CSV file, as the model would learn them.");

  const llm::FinetuneOptions usual;
  module.def(
      "finetune",
      [](nb::handle model, nb::handle data, nb::handle out, const std::optional<DeviceName>& device,
         std::optional<DType> dtype, const Text& quantize, bool raw, const Text& system,
         Count max_length, bool truncate, std::int64_t rank, Real alpha, double dropout,
         bool rslora, const std::optional<std::vector<std::string>>& targets, bool full,
         Count steps, Real epochs, std::int64_t batch_size, Real learning_rate,
         std::string_view schedule, Count warmup_steps, double weight_decay, double max_grad_norm,
         std::uint64_t seed, nb::handle eval_data, double eval_fraction,
         std::int64_t micro_batch_tokens, bool checkpoint_activations, Count eval_every,
         Count save_every, bool progress, nb::handle group,
         const std::optional<nb::callable>& on_step) {
        const llm::FinetuneOptions options{
            .load = placement(device, dtype, quantize),
            .examples = {raw, system, max_length, truncate},
            .lora = {rank, alpha, dropout, rslora, to_targets("finetune", targets)},
            .full = full,
            .steps = steps,
            .epochs = epochs,
            .batch_size = batch_size,
            .learning_rate = learning_rate,
            .schedule = llm::tuning::parse_schedule(schedule),
            .warmup_steps = warmup_steps,
            .weight_decay = weight_decay,
            .max_grad_norm = max_grad_norm,
            .seed = seed,
            .eval_data = eval_data.is_none() ? Text() : to_path(eval_data),
            .eval_fraction = eval_fraction,
            .micro_batch_tokens = micro_batch_tokens,
            .checkpoint_activations = checkpoint_activations,
            .eval_every = eval_every,
            .save_every = save_every,
            .progress = progress,
            .group = to_group(group)};
        const std::array paths{to_path(model), to_path(data), to_path(out)};
        return without_gil([&] {
          llm::tuning::Run run(paths[0], paths[1], paths[2], options);
          return train_on_thread(run, on_step);
        });
      },
      "model"_a, "data"_a, "out"_a, nb::kw_only(), "device"_a = nb::none(), "dtype"_a = nb::none(),
      "quantize"_a = nb::none(), "raw"_a = false, "system"_a = nb::none(),
      "max_length"_a = nb::none(), "truncate"_a = false, "lora_rank"_a = usual.lora.rank,
      "lora_alpha"_a = nb::none(), "lora_dropout"_a = usual.lora.dropout, "rslora"_a = false,
      "targets"_a = nb::none(), "full"_a = false, "steps"_a = nb::none(), "epochs"_a = nb::none(),
      "batch_size"_a = usual.batch_size, "learning_rate"_a = nb::none(), "schedule"_a = "cosine",
      "warmup_steps"_a = nb::none(), "weight_decay"_a = usual.weight_decay,
      "max_grad_norm"_a = usual.max_grad_norm, "seed"_a = usual.seed, "eval_data"_a = nb::none(),
      "eval_fraction"_a = usual.eval_fraction, "micro_batch_tokens"_a = usual.micro_batch_tokens,
      "checkpoint_activations"_a = false, "eval_every"_a = nb::none(), "save_every"_a = nb::none(),
      "progress"_a = false, "group"_a = nb::none(), "on_step"_a = nb::none(),
      "Trains an adapter, or with full every weight, into the folder out. on_step is given each "
      "FinetuneStep, and returns False to save and stop, as Ctrl-C does. The same call resumes. "
      "The ranks of a group share each step.");
}

}  // namespace heddle::python
