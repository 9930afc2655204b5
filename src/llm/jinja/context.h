#pragma once

#include <string_view>

#include "llm/jinja/value.h"

namespace heddle::llm::jinja {

/// Reads JSON as Python does, keeping the order of keys. Throws `ValueError`.
Value value_from_json(std::string_view text);

}  // namespace heddle::llm::jinja
