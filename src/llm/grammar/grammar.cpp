#include <heddle/llm/grammar.h>

#include "io/json.h"
#include "llm/grammar/schema.h"
#include "llm/unicode.h"

namespace heddle::llm {
namespace {

constexpr std::size_t kMaxMarkerBytes = 256;

/// A node for each start of the marker that the text may end in, as in Knuth, Morris and Pratt.
/// The text ends with the first whole marker if it `is_wanted`, and else anywhere before that.
grammar::NodeId text_until(grammar::Builder& builder, std::string_view marker, bool is_wanted) {
  HEDDLE_REQUIRE(!marker.empty() && marker.size() <= kMaxMarkerBytes,
                 "the marker has {} bytes, and must have 1 to {}", marker.size(), kMaxMarkerBytes);
  require_utf8(marker, "the marker");
  const std::u32string characters = to_characters(marker);
  std::vector<grammar::NodeId> nodes(characters.size());
  for (grammar::NodeId& node : nodes) node = builder.reserve();
  nodes.push_back(is_wanted ? builder.empty() : builder.impossible());
  std::vector<std::map<char32_t, std::size_t>> steps(characters.size());
  std::size_t fallback = 0;
  for (std::size_t matched = 0; matched < characters.size(); ++matched) {
    const char32_t next = characters[matched];
    if (matched > 0) {
      steps[matched] = steps[fallback];
      fallback = steps[fallback].contains(next) ? steps[fallback][next] : 0;
    }
    steps[matched][next] = matched + 1;
    grammar::CharacterSet spelled;
    for (const auto& [character, target] : steps[matched]) {
      std::string bytes;
      append_character(bytes, character);
      builder.extend(nodes[matched], builder.sequence({builder.text(bytes, true), nodes[target]}));
      spelled.emplace_back(character, character);
    }
    const grammar::NodeId other = builder.character(grammar::complement(spelled));
    builder.extend(nodes[matched], builder.sequence({other, nodes[0]}));
    if (!is_wanted) builder.extend(nodes[matched], builder.empty());
  }
  return nodes[0];
}

template <class Build>
grammar::Graph build_graph(const std::string& operation, Build build) {
  return io::reading(operation, [&] {
    grammar::Builder builder;
    const grammar::NodeId root = build(builder);
    return std::move(builder).finish(root);
  });
}

}  // namespace

Grammar::Grammar(std::shared_ptr<const Rules> rules) : rules_(std::move(rules)) {}

Grammar Grammar::json_object() {
  static const Grammar kObject = json_schema(R"({"type": "object"})");
  return kObject;
}

Grammar Grammar::json_schema(std::string_view schema_json) {
  return Grammar(std::make_shared<Rules>(build_graph("json_schema", [&](grammar::Builder& builder) {
    return grammar::add_schema(builder, schema_json);
  })));
}

Grammar Grammar::literal(std::string_view text) {
  require_utf8(text, "literal");
  return Grammar(std::make_shared<Rules>(
      build_graph("literal", [&](grammar::Builder& builder) { return builder.text(text, true); })));
}

Grammar Grammar::until(std::string_view marker) {
  return Grammar(std::make_shared<Rules>(build_graph(
      "until", [&](grammar::Builder& builder) { return text_until(builder, marker, true); })));
}

Grammar Grammar::without(std::string_view marker) {
  return Grammar(std::make_shared<Rules>(build_graph(
      "without", [&](grammar::Builder& builder) { return text_until(builder, marker, false); })));
}

Grammar Grammar::repeated(const Grammar& item, std::string_view separator) {
  HEDDLE_REQUIRE(!separator.empty(), "repeated: the separator is empty");
  require_utf8(separator, "repeated");
  return Grammar(std::make_shared<Rules>(build_graph("repeated", [&](grammar::Builder& builder) {
    const grammar::NodeId one = builder.include(*item.rules_);
    const grammar::NodeId another = builder.sequence({builder.text(separator, true), one});
    return builder.sequence({one, builder.repeat(another, 0, grammar::kUnbounded)});
  })));
}

Grammar Grammar::sequence(const std::vector<Grammar>& parts) {
  return Grammar(std::make_shared<Rules>(build_graph("sequence", [&](grammar::Builder& builder) {
    std::vector<grammar::NodeId> roots;
    roots.reserve(parts.size());
    for (const Grammar& part : parts) roots.push_back(builder.include(*part.rules_));
    return builder.sequence(roots);
  })));
}

Grammar Grammar::one_of(const std::vector<Grammar>& choices) {
  HEDDLE_REQUIRE(!choices.empty(), "one_of: there must be at least one choice");
  return Grammar(std::make_shared<Rules>(build_graph("one_of", [&](grammar::Builder& builder) {
    const grammar::NodeId root = builder.reserve();
    for (const Grammar& choice : choices) builder.extend(root, builder.include(*choice.rules_));
    return root;
  })));
}

}  // namespace heddle::llm
