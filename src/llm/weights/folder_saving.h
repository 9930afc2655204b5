#pragma once

#include <heddle/llm/model.h>

namespace heddle::llm {

/// Throws what `save` would before it writes, for a caller that has long work to do first.
void check_save(const Model& model, const std::string& folder, const SaveOptions& options = {});

}  // namespace heddle::llm
