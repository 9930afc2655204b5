#include "llm/grammar/json_syntax.h"

#include <algorithm>

#include "io/json.h"
#include "llm/unicode.h"

namespace heddle::llm::grammar {
namespace {

constexpr int kMaxIndent = 40;

const CharacterSet kEscapedCharacters{{0, 0x1F}, {'"', '"'}, {'\\', '\\'}};

/// Nothing, a space or a new line with its indent, so a model cannot write white space for ever.
NodeId bounded_space(Builder& builder) {
  const NodeId indent = builder.repeat(builder.texts({" ", "\t"}), 0, kMaxIndent);
  return builder.optional(
      builder.choice({builder.text(" "), builder.sequence({builder.text("\n"), indent})}));
}

}  // namespace

JsonSyntax::JsonSyntax(Builder& builder)
    : builder_(builder), space_(bounded_space(builder)), any_character_(any_character()) {}

NodeId JsonSyntax::any_character() {
  Builder& b = builder_;
  const auto one_of = [&](std::string_view ranges) {
    CharacterSet set;
    for (std::size_t i = 0; i < ranges.size(); i += 2) set.emplace_back(ranges[i], ranges[i + 1]);
    return b.character(set);
  };
  const NodeId hex = one_of("09afAF");
  const NodeId d = one_of("ddDD");
  // A surrogate comes only in a pair, as a lone one is no character.
  const NodeId code = b.choice(
      {b.sequence({one_of("09acACefEF"), hex, hex, hex}), b.sequence({d, one_of("07"), hex, hex}),
       b.sequence({d, one_of("89abAB"), hex, hex, b.text("\\u"), d, one_of("cfCF"), hex, hex})});
  const NodeId escape = b.choice(
      {b.texts({"\"", "\\", "/", "b", "f", "n", "r", "t"}), b.sequence({b.text("u"), code})});
  return b.choice(
      {b.character(complement(kEscapedCharacters)), b.sequence({b.text("\\"), escape})});
}

NodeId JsonSyntax::character(const CharacterSet& set) {
  std::vector<std::string> escapes;
  for (const auto& [low, high] : without(set, complement(kEscapedCharacters))) {
    for (char32_t c = low; c <= high; ++c) {
      const std::string text = io::Json(std::string(1, static_cast<char>(c))).dump();
      escapes.push_back(text.substr(1, text.size() - 2));
    }
  }
  return builder_.choice(
      {builder_.character(without(set, kEscapedCharacters)), builder_.texts(std::move(escapes))});
}

NodeId JsonSyntax::quoted(NodeId characters) {
  return builder_.sequence({builder_.text("\""), characters, builder_.text("\"")});
}

NodeId JsonSyntax::free_text(CountRange length) {
  if (length.least > length.most) return builder_.impossible();
  return builder_.add({.kind = Node::Kind::repeat,
                       .is_free_text = true,
                       .low = length.least,
                       .high = length.most,
                       .children = {any_character_}});
}

NodeId JsonSyntax::string(CountRange length) { return quoted(free_text(length)); }

NodeId JsonSyntax::then_space(std::string_view mark) {
  return builder_.sequence({builder_.text(mark), space_});
}

NodeId JsonSyntax::array(const std::vector<NodeId>& first, NodeId rest, CountRange count) {
  Builder& b = builder_;
  if (count.least > count.most) return b.impossible();
  if (count.most == 0) return b.sequence({then_space("["), b.text("]")});
  const auto item = [&](std::int32_t i) { return i < std::ssize(first) ? first[i] : rest; };
  const NodeId close = b.sequence({space_, b.text("]")});
  const std::int32_t listed = std::clamp(static_cast<std::int32_t>(first.size()), 1, count.most);
  const NodeId more =
      b.repeat(b.sequence({then_space(","), rest}), std::max(count.least - listed, 0),
               count.most == kUnbounded ? kUnbounded : count.most - listed);
  NodeId items = b.sequence({item(listed - 1), more, close});
  for (std::int32_t written = listed - 1; written > 0; --written) {
    const NodeId next = b.sequence({then_space(","), items});
    items = b.sequence({item(written - 1), written < count.least ? next : b.choice({next, close})});
  }
  return b.sequence({then_space("["), count.least > 0 ? items : b.choice({items, b.text("]")})});
}

NodeId JsonSyntax::other_name(const std::vector<Property>& properties) {
  if (properties.empty()) return string({});
  // A trie of the names. A name is free once it has left the trie, or if it ends between names.
  struct Prefix {
    NodeId node;
    std::map<char32_t, std::size_t> longer = {};
    bool is_name = false;
  };
  std::vector<Prefix> prefixes{{builder_.reserve()}};
  for (const Property& property : properties) {
    std::size_t at = 0;
    for (const char32_t c : to_characters(property.name)) {
      at = prefixes[at].longer.try_emplace(c, prefixes.size()).first->second;
      if (at == prefixes.size()) prefixes.push_back({builder_.reserve()});
    }
    prefixes[at].is_name = true;
  }
  std::map<CharacterSet, NodeId> exits;
  for (const Prefix& prefix : prefixes) {
    CharacterSet taken;
    for (const auto& [c, next] : prefix.longer) {
      builder_.extend(prefix.node, builder_.sequence({character({{c, c}}), prefixes[next].node}));
      taken.emplace_back(c, c);
    }
    const auto [exit, is_new] = exits.try_emplace(taken);
    if (is_new) exit->second = builder_.sequence({character(complement(taken)), free_text({})});
    builder_.extend(prefix.node, exit->second);
    if (!prefix.is_name) builder_.extend(prefix.node, builder_.empty());
  }
  return quoted(prefixes[0].node);
}

NodeId JsonSyntax::object(const std::vector<Property>& properties, std::optional<NodeId> other) {
  Builder& b = builder_;
  const NodeId close = b.sequence({space_, b.text("}")});
  // From the last property to the first: one member or more, and the brace that closes them.
  NodeId members = b.impossible();
  if (other) {
    const NodeId member = b.sequence({other_name(properties), then_space(":"), *other});
    const NodeId more = b.repeat(b.sequence({then_space(","), member}), 0, kUnbounded);
    members = b.sequence({member, more, close});
  }
  bool may_close = true;
  for (auto property = properties.rbegin(); property != properties.rend(); ++property) {
    const NodeId next = b.sequence({then_space(","), members});
    const NodeId with = b.sequence({b.text(io::Json(property->name).dump()), then_space(":"),
                                    property->value, may_close ? b.choice({next, close}) : next});
    members = property->is_required ? with : b.choice({with, members});
    may_close = may_close && !property->is_required;
  }
  return b.sequence({then_space("{"), may_close ? b.choice({members, b.text("}")}) : members});
}

}  // namespace heddle::llm::grammar
