// Files of decisions, as docs/autotuning.md defines them. `save` writes one.
#pragma once

#include <heddle/runtime/autotune.h>

namespace heddle::autotune {

/// Throws as `load` does, with `operation` at the head of the message.
std::vector<Report> read_decisions(std::string_view operation, const std::string& path);

}  // namespace heddle::autotune
