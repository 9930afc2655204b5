#pragma once

#include "llm/finetune/rows.h"

namespace heddle::llm::tuning {

/// A hash for "weights" and for each other file that decides what a model computes or is prompted
/// with. It follows the content, so a model may be moved. Large tensors are only sampled.
Json fingerprint_model(const std::string& path);

}  // namespace heddle::llm::tuning
