// Values as text, spelled as Python spells them.
#pragma once

#include <optional>
#include <string>

#include "llm/jinja/value.h"

namespace heddle::llm::jinja {

/// `str(value)`.
std::string to_text(const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  /// Puts each item on a line of its own, with this once for each level.
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

/// `json.dumps(value)`.
std::string to_json(const Value& value, const JsonStyle& style);

}  // namespace heddle::llm::jinja
