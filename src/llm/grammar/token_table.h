#pragma once

#include <array>

#include "llm/grammar/automaton.h"
#include "llm/grammar/matcher.h"

namespace heddle::llm {

using TokenMask = std::vector<std::uint32_t>;

class TokenTable {
 public:
  explicit TokenTable(const Tokenizer& tokenizer);

  /// Empty where the id has no text.
  std::vector<grammar::Symbol> symbols_of(std::int32_t id) const;

  /// The tokens that leave the automaton alive.
  TokenMask allowed(grammar::Automaton& automaton, grammar::StateId state) const;

 private:
  /// A plain token is whole characters that JSON need not escape, and at most this many. Inside a
  /// string nearly all the allowed tokens are plain, and a ready mask spares walking them.
  static constexpr int kMaxPlain = 32;

  /// The trie lies in depth-first order.
  struct TrieNode {
    grammar::Symbol symbol;
    /// The most characters of a token here or below, or more than `kMaxPlain` if one is not plain.
    std::uint16_t characters;
    std::uint32_t depth;
    /// The first node that is not below this one.
    std::uint32_t end;
    /// The tokens that end here are those in `sorted_ids_` from this to the next node's.
    std::uint32_t first_id;
  };

  Tokenizer tokenizer_;
  std::vector<TrieNode> trie_;
  std::vector<std::int32_t> sorted_ids_;
  std::size_t longest_ = 0;
  /// The plain tokens of up to each number of characters.
  std::array<TokenMask, kMaxPlain + 1> plain_;
};

}  // namespace heddle::llm
