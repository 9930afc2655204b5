// A run's options: checked, given their defaults, and written down.
#pragma once

#include <heddle/llm/finetune.h>
#include <heddle/optim/schedule.h>

#include "llm/finetune/rows.h"

namespace heddle::llm::tuning {

/// Throws `ValueError` naming an option.
void check_options(const FinetuneOptions& options);

/// Gives `steps`, `learning_rate`, `warmup_steps` and `eval_every` their values.
FinetuneOptions with_defaults(FinetuneOptions options, std::int64_t steps_per_epoch);

// These take the options with their defaults.

optim::LrSchedule schedule_of(const FinetuneOptions& options);
/// Those that decide the result, by name.
Json deciding_settings(const FinetuneOptions& options);

/// Throws `ValueError` for any but "cosine", "linear" and "constant".
FinetuneSchedule parse_schedule(std::string_view name);

}  // namespace heddle::llm::tuning
