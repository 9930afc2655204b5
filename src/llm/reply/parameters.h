// The parameters of the XML-like format, whose strings have no quotes: only a schema tells 5 from
// "5".
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "llm/reply/format.h"

namespace heddle::llm::reply {

/// What a parameter's schema allows, through its references and alternatives.
struct ParameterType {
  /// `root` is the schema of all the tool's parameters.
  ParameterType(const io::OrderedJson& schema, const io::OrderedJson& root);

  bool allows_strings() const { return any || names.contains("string"); }

  /// The schema says nothing that is understood here.
  bool any = false;
  /// It asks for a length, a pattern or a format.
  bool limits_strings = false;
  /// As JSON Schema spells them, with "number" for integers too.
  std::set<std::string> names;
  /// The values, where it lists all that it allows.
  std::optional<std::vector<const io::OrderedJson*>> values = std::vector<const io::OrderedJson*>();
};

/// The JSON of a parameter that was written as `text`. What fits no allowed type stays a string.
std::string parameter_json(std::string_view text, const ParameterType& type);

/// A JSON string.
std::string json_string(std::string_view text);

}  // namespace heddle::llm::reply
