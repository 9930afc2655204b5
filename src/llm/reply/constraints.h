// Holding an answer to JSON or to tool calls, as its family writes them.
#pragma once

#include <optional>
#include <vector>

#include <heddle/llm/grammar.h>

#include "llm/reply/format.h"

namespace heddle::llm::reply {

struct Callable {
  std::string name;
  /// Their JSON schema, or null for none.
  const io::OrderedJson* parameters = nullptr;
  /// A schema that cannot be enforced is an error. Otherwise it then allows any arguments.
  bool is_strict = false;
};

struct Constraints {
  /// What an answer without calls must be.
  std::optional<Grammar> content;
  std::vector<Callable> tools;
  bool must_call = false;
  bool single_call = false;
};

/// Nothing where any text will do. Reasoning is left free. Throws as `Grammar::json_schema` does.
std::optional<Grammar> answer_grammar(const Format& format, const Constraints& constraints);

}  // namespace heddle::llm::reply
