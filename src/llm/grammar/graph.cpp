#include "llm/grammar/graph.h"

#include <algorithm>
#include <span>

#include "base/fail.h"
#include "llm/unicode.h"

namespace heddle::llm::grammar {
namespace {

constexpr char32_t kLastCharacter = 0x10FFFF;
/// Of nodes and references to them.
constexpr std::size_t kMaxGraphSize = 2'000'000;

/// `sorted` are distinct, and share their first `start` bytes.
NodeId text_tree(Builder& builder, std::span<const std::string> sorted, std::size_t start) {
  const std::string_view first = sorted.front();
  const std::size_t fork = std::ranges::mismatch(first, sorted.back()).in1 - first.begin();
  const NodeId shared = builder.text(first.substr(start, fork - start));
  if (sorted.size() == 1) return shared;
  std::vector<NodeId> branches;
  if (first.size() == fork) {
    branches.push_back(builder.empty());
    sorted = sorted.subspan(1);
  }
  while (!sorted.empty()) {
    std::size_t count = 1;
    while (count < sorted.size() && sorted[count][fork] == sorted[0][fork]) ++count;
    branches.push_back(text_tree(builder, sorted.first(count), fork));
    sorted = sorted.subspan(count);
  }
  return builder.sequence({shared, builder.choice(branches)});
}

/// Whether some text fits each node.
std::vector<bool> find_possible(const std::vector<Node>& nodes) {
  std::vector<std::vector<NodeId>> parents(nodes.size());
  std::vector<std::int64_t> missing(nodes.size());
  std::vector<NodeId> found;
  for (NodeId id = 0; id < std::ssize(nodes); ++id) {
    const Node& node = nodes[id];
    for (const NodeId child : node.children) parents[child].push_back(id);
    if (node.kind == Node::Kind::sequence) missing[id] = std::ssize(node.children);
    if (node.kind == Node::Kind::choice) missing[id] = 1;
    if (node.kind == Node::Kind::repeat) missing[id] = node.low > 0 ? 1 : 0;
    if (missing[id] == 0) found.push_back(id);
  }
  std::vector<bool> possible(nodes.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    possible[found[i]] = true;
    for (const NodeId parent : parents[found[i]]) {
      if (--missing[parent] == 0) found.push_back(parent);
    }
  }
  return possible;
}

}  // namespace

CharacterSet complement(CharacterSet set) {
  std::ranges::sort(set);
  CharacterSet rest;
  char32_t next = 0;
  for (const auto& [low, high] : set) {
    if (low > next) rest.emplace_back(next, low - 1);
    next = std::max<char32_t>(next, high + 1);
  }
  if (next <= kLastCharacter) rest.emplace_back(next, kLastCharacter);
  return rest;
}

CharacterSet without(const CharacterSet& set, const CharacterSet& removed) {
  CharacterSet outside = complement(set);
  outside.insert(outside.end(), removed.begin(), removed.end());
  return complement(std::move(outside));
}

NodeId Builder::append(Node node) {
  size_ += 1 + node.children.size();
  HEDDLE_REQUIRE(size_ <= kMaxGraphSize, "the grammar has more than {} parts", kMaxGraphSize);
  nodes_.push_back(std::move(node));
  return static_cast<NodeId>(nodes_.size() - 1);
}

NodeId Builder::add(const Node& node) {
  const auto [place, is_new] = known_.try_emplace(node);
  if (is_new) place->second = append(node);
  return place->second;
}

NodeId Builder::reserve() { return append({}); }

NodeId Builder::byte(int low, int high, bool spelled) {
  return add({.kind = Node::Kind::byte, .spelled = spelled, .low = low, .high = high});
}

NodeId Builder::sequence(const std::vector<NodeId>& parts) {
  return parts.size() == 1 ? parts[0] : add({.kind = Node::Kind::sequence, .children = parts});
}

NodeId Builder::choice(const std::vector<NodeId>& choices) {
  return choices.size() == 1 ? choices[0] : add({.kind = Node::Kind::choice, .children = choices});
}

NodeId Builder::repeat(NodeId part, std::int32_t least, std::int32_t most) {
  if (least > most) return impossible();
  return add({.kind = Node::Kind::repeat, .low = least, .high = most, .children = {part}});
}

NodeId Builder::text(std::string_view bytes, bool spelled) {
  std::vector<NodeId> parts;
  for (const unsigned char value : bytes) parts.push_back(byte(value, value, spelled));
  return sequence(parts);
}

NodeId Builder::texts(std::vector<std::string> choices) {
  std::ranges::sort(choices);
  choices.erase(std::unique(choices.begin(), choices.end()), choices.end());
  return choices.empty() ? impossible() : text_tree(*this, choices, 0);
}

NodeId Builder::bytes_between(std::string_view low, std::string_view high) {
  int first = static_cast<unsigned char>(low[0]);
  int last = static_cast<unsigned char>(high[0]);
  if (low.size() == 1) return byte(first, last);
  low.remove_prefix(1);
  high.remove_prefix(1);
  if (first == last) return sequence({byte(first, first), bytes_between(low, high)});
  const std::string lowest(low.size(), '\x80');
  const std::string highest(low.size(), '\xBF');
  std::vector<NodeId> choices;
  if (low != lowest) {
    choices.push_back(sequence({byte(first, first), bytes_between(low, highest)}));
    ++first;
  }
  if (high != highest) {
    choices.push_back(sequence({byte(last, last), bytes_between(lowest, high)}));
    --last;
  }
  if (first <= last) {
    choices.push_back(sequence({byte(first, last), bytes_between(lowest, highest)}));
  }
  return choice(choices);
}

NodeId Builder::character(const CharacterSet& set) {
  // Each has encodings of one length, and none has a surrogate.
  static const CharacterSet kBands{
      {0, 0x7F}, {0x80, 0x7FF}, {0x800, 0xD7FF}, {0xE000, 0xFFFF}, {0x10000, kLastCharacter}};
  std::vector<NodeId> choices;
  for (const auto& [low, high] : set) {
    for (const auto& [band_low, band_high] : kBands) {
      if (low > band_high || high < band_low) continue;
      std::string first;
      std::string last;
      append_character(first, std::max(low, band_low));
      append_character(last, std::min(high, band_high));
      choices.push_back(bytes_between(first, last));
    }
  }
  return choice(choices);
}

NodeId Builder::include(const Graph& graph) {
  const auto offset = static_cast<NodeId>(nodes_.size());
  for (Node node : graph.nodes) {
    for (NodeId& child : node.children) child += offset;
    append(std::move(node));
  }
  return graph.root + offset;
}

Graph Builder::finish(NodeId root) && {
  const std::vector<bool> possible = find_possible(nodes_);
  HEDDLE_REQUIRE(possible[root], "nothing fits it");
  for (Node& node : nodes_) {
    if (node.kind == Node::Kind::choice) {
      std::erase_if(node.children, [&](NodeId child) { return !possible[child]; });
    }
    if (node.kind == Node::Kind::repeat && !possible[node.children[0]]) node.high = 0;
  }
  return {std::move(nodes_), root};
}

}  // namespace heddle::llm::grammar
