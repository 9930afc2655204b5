// A grammar over bytes, as expressions that may refer to each other in cycles.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <heddle/llm/grammar.h>

namespace heddle::llm::grammar {

using NodeId = std::int32_t;

constexpr std::int32_t kUnbounded = std::numeric_limits<std::int32_t>::max();

struct Node {
  enum class Kind : std::uint8_t { byte, sequence, choice, repeat };

  Kind kind = Kind::choice;
  /// Of a byte: it may come from a special token.
  bool spelled = false;
  /// Of a repeat: its child is any character of a JSON string.
  bool is_free_text = false;
  /// The range of a byte, or of a repeat's count.
  std::int32_t low = 0;
  std::int32_t high = 0;
  std::vector<NodeId> children = {};

  auto operator<=>(const Node&) const = default;
};

/// Some text fits each node that the root leads to, so whatever begins to fit can be completed.
struct Graph {
  std::vector<Node> nodes;
  NodeId root = 0;
};

/// Code points, as inclusive ranges in any order.
using CharacterSet = std::vector<std::pair<char32_t, char32_t>>;

CharacterSet complement(CharacterSet set);
CharacterSet without(const CharacterSet& set, const CharacterSet& removed);

/// A cycle must read a byte before it comes round, unless nothing follows it in a sequence.
class Builder {
 public:
  /// Equal nodes are one node. Throws `ValueError` once the grammar is too large.
  NodeId add(const Node& node);

  NodeId byte(int low, int high, bool spelled = false);
  NodeId sequence(const std::vector<NodeId>& parts);
  NodeId choice(const std::vector<NodeId>& choices);
  NodeId repeat(NodeId part, std::int32_t least, std::int32_t most);
  NodeId optional(NodeId part) { return repeat(part, 0, 1); }
  NodeId empty() { return sequence({}); }
  NodeId impossible() { return choice({}); }

  NodeId text(std::string_view bytes, bool spelled = false);
  /// Any of the texts, with their common starts shared.
  NodeId texts(std::vector<std::string> choices);
  /// One character, in UTF-8.
  NodeId character(const CharacterSet& set);

  /// A choice that is impossible until it is extended, for cycles.
  NodeId reserve();
  void extend(NodeId reserved, NodeId choice) { nodes_[reserved].children.push_back(choice); }

  NodeId include(const Graph& graph);

  /// Drops the paths that no text fits. Throws `ValueError` where that is all of them.
  Graph finish(NodeId root) &&;

 private:
  NodeId append(Node node);
  NodeId bytes_between(std::string_view low, std::string_view high);

  std::vector<Node> nodes_;
  std::map<Node, NodeId> known_;
  std::size_t size_ = 0;
};

}  // namespace heddle::llm::grammar

struct heddle::llm::Grammar::Rules : heddle::llm::grammar::Graph {
  explicit Rules(Graph graph) : Graph(std::move(graph)) {}
};
