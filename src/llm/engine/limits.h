// From an engine's options to its sizes and its memory.
#pragma once

#include <heddle/llm/engine.h>

#include "llm/batch.h"

namespace heddle::llm {

/// `EngineOptions`, with nothing left out.
struct Limits : PromptLimits {
  std::int64_t sequences = 1;
  std::int64_t step_tokens = 1;
  std::int64_t pages = 1;
  bool shares_prefixes = false;
  std::map<std::string, std::string> adapters = {};
  /// Whether the model's tensors may be written while the scheduler is idle.
  bool weights_change = false;

  /// The rows of all the captured steps that are kept, each of which holds its logits.
  std::int64_t captured_rows() const { return 3 * sequences + 32; }

  static Limits for_one_sequence(const Geometry& geometry, const Device& device);
};

struct Sizing {
  Limits limits;
  MemoryPlan memory;
};

/// `weight_bytes` have yet to be taken from the device. Throws `ValueError` for a wrong option,
/// and what `StoredAdapter` does.
Sizing size_engine(const Geometry& geometry, const Device& device, DType dtype,
                   std::int64_t weight_bytes, const EngineOptions& options);

std::int64_t default_step_tokens(const Device& device);

}  // namespace heddle::llm
