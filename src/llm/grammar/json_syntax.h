// The grammar of each kind of JSON value.
#pragma once

#include <optional>

#include "llm/grammar/graph.h"

namespace heddle::llm::grammar {

struct CountRange {
  std::int32_t least = 0;
  std::int32_t most = kUnbounded;
};

struct Property {
  std::string name;
  NodeId value;
  bool is_required;
};

class JsonSyntax {
 public:
  explicit JsonSyntax(Builder& builder);

  /// One character of a string, escaped only if JSON demands it.
  NodeId character(const CharacterSet& set);
  NodeId quoted(NodeId characters);
  NodeId string(CountRange length);

  /// The items after `first` are each `rest`.
  NodeId array(const std::vector<NodeId>& first, NodeId rest, CountRange count);
  /// The properties come in their order, and then any with other names whose values are `other`.
  NodeId object(const std::vector<Property>& properties, std::optional<NodeId> other);

 private:
  NodeId any_character();
  NodeId free_text(CountRange length);
  NodeId other_name(const std::vector<Property>& properties);
  NodeId then_space(std::string_view mark);

  Builder& builder_;
  NodeId space_;
  NodeId any_character_;
};

}  // namespace heddle::llm::grammar
