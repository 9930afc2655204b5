#include "llm/finetune/log.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "io/ordered_json.h"

namespace heddle::llm::tuning {

StepLog::StepLog(std::string path, std::int64_t last_step)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "ae"), std::fclose) {
  require_written(file_ != nullptr);
  std::ifstream earlier(path_);
  std::int64_t kept_bytes = 0;
  bool lacks_end = false;
  for (std::string line; std::getline(earlier, line);) {
    const io::Json entry = io::Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (earlier.eof() && entry.is_discarded()) break;  // It was cut short.
    const auto number = [&](const char* key) {
      const io::Json* found = io::find_member(entry, key);
      return found && found->is_number() ? std::optional(found->get<double>()) : std::nullopt;
    };
    const double step = number("step").value_or(0);
    if (step > double(last_step)) break;
    if (const auto loss = number("loss")) training_.push_back({step, *loss});
    if (const auto loss = number("eval_loss")) held_out_.push_back({step, *loss});
    lacks_end = earlier.eof();
    kept_bytes += std::ssize(line) + (lacks_end ? 0 : 1);
  }
  require_written(ftruncate(fileno(file_.get()), kept_bytes) == 0);
  if (lacks_end) require_written(std::fputc('\n', file_.get()) != EOF);
}

void StepLog::require_written(bool is_written) const {
  if (!is_written)
    fail<IoError>("cannot write {}: {}", path_, std::generic_category().message(errno));
}

void StepLog::add(const FinetuneStep& step) {
  io::OrderedJson entry{{"step", step.step},
                        {"epoch", step.epoch},
                        {"loss", step.loss},
                        {"learning_rate", step.learning_rate},
                        {"grad_norm", step.grad_norm},
                        {"tokens", step.tokens},
                        {"supervised_tokens", step.supervised_tokens},
                        {"seconds", step.seconds},
                        {"peak_memory_bytes", step.peak_memory_bytes}};
  training_.push_back({double(step.step), step.loss});
  if (step.eval_loss) {
    entry["eval_loss"] = *step.eval_loss;
    held_out_.push_back({double(step.step), *step.eval_loss});
  }
  const std::string line = entry.dump() + "\n";
  require_written(std::fputs(line.c_str(), file_.get()) >= 0 && std::fflush(file_.get()) == 0);
}

void StepLog::sync() { require_written(fsync(fileno(file_.get())) == 0 || errno == EINVAL); }

std::string StepLog::plot(std::int64_t total_steps) const {
  return plot_losses(training_, held_out_, total_steps);
}

}  // namespace heddle::llm::tuning
