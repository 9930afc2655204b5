#pragma once

#include "llm/grammar/json_syntax.h"

namespace heddle::llm::grammar {

struct Pattern {
  NodeId node = 0;
  /// Of the texts that fit it, in characters.
  CountRange length = {0, 0};
};

/// The insides of the JSON strings in which a regular expression of ECMAScript finds a match.
/// Throws `UnsupportedError` for look-around, back references and the like.
Pattern add_pattern(Builder& builder, JsonSyntax& json, std::string_view pattern);

/// The pattern for a JSON schema's `format`. Throws `UnsupportedError` for an unknown one.
std::string format_pattern(const std::string& format);

}  // namespace heddle::llm::grammar
