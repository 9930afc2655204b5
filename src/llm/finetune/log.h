// A run's log: a line of JSON for each step.
#pragma once

#include <cstdio>
#include <memory>

#include <heddle/llm/finetune.h>

#include "llm/finetune/plot.h"

namespace heddle::llm::tuning {

/// Every call throws `IoError`.
class StepLog {
 public:
  /// Keeps the lines up to that step. A killed run has written later ones, which will come again.
  StepLog(std::string path, std::int64_t last_step);

  /// Readers see the line at once.
  void add(const FinetuneStep& step);
  /// Returns once every line is on the disk.
  void sync();
  std::string plot(std::int64_t total_steps) const;

 private:
  void require_written(bool is_written) const;

  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::vector<LossPoint> training_;
  std::vector<LossPoint> held_out_;
};

}  // namespace heddle::llm::tuning
