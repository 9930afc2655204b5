#pragma once

#include <string>

#include "llm/jinja/syntax.h"

namespace heddle::llm::jinja {

/// Runs a parsed template. Throws `ValueError` or `UnsupportedError`, naming the line.
std::string render(const Node& root, const Dict& context);

}  // namespace heddle::llm::jinja
