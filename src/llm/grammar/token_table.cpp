#include "llm/grammar/token_table.h"

#include <algorithm>

#include "llm/unicode.h"

namespace heddle::llm {
namespace {

using grammar::Automaton;

/// Past this much of the automaton's work, a mask leaves out the longer tokens that would need
/// more. So no one mask spends the answer's whole budget.
constexpr std::int64_t kMaxWorkForMask = 100'000;

constexpr std::uint16_t kNotPlain = UINT16_MAX;

std::uint16_t count_plain_characters(const std::vector<grammar::Symbol>& symbols, int limit) {
  const auto needs_walk = [](grammar::Symbol symbol) {
    return symbol < ' ' || symbol == '"' || symbol == '\\' || symbol >= grammar::kSpecial;
  };
  if (std::ranges::any_of(symbols, needs_walk)) return kNotPlain;
  if (!is_utf8(std::string(symbols.begin(), symbols.end()))) return kNotPlain;
  const auto count = std::ranges::count_if(symbols, [](int byte) { return (byte & 0xC0) != 0x80; });
  return count <= limit ? static_cast<std::uint16_t>(count) : kNotPlain;
}

void allow_token(TokenMask& mask, std::int32_t id) { mask[id / 32] |= 1U << (id % 32); }

}  // namespace

TokenTable::TokenTable(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {
  std::vector<std::pair<std::vector<grammar::Symbol>, std::int32_t>> tokens;
  for (std::int32_t id = 0; id < tokenizer.vocabulary_size(); ++id) {
    auto symbols = symbols_of(id);
    if (!symbols.empty()) tokens.emplace_back(std::move(symbols), id);
  }
  std::ranges::sort(tokens);

  plain_.fill(TokenMask((tokenizer.vocabulary_size() + 31) / 32));
  std::vector<std::size_t> path;
  for (const auto& [symbols, id] : tokens) {
    std::size_t shared = 0;
    while (shared < std::min(path.size(), symbols.size()) &&
           trie_[path[shared]].symbol == symbols[shared]) {
      ++shared;
    }
    path.resize(shared);
    while (path.size() < symbols.size()) {
      const auto depth = static_cast<std::uint32_t>(path.size());
      path.push_back(trie_.size());
      trie_.push_back(
          {symbols[depth], 0, depth, 0, static_cast<std::uint32_t>(sorted_ids_.size())});
    }
    sorted_ids_.push_back(id);
    longest_ = std::max(longest_, symbols.size());
    const std::uint16_t characters = count_plain_characters(symbols, kMaxPlain);
    for (int limit = characters; limit <= kMaxPlain; ++limit) allow_token(plain_[limit], id);
    for (const std::size_t node : path) {
      trie_[node].characters = std::max(trie_[node].characters, characters);
      trie_[node].end = static_cast<std::uint32_t>(trie_.size());
    }
  }
  trie_.push_back({0, 0, 0, 0, static_cast<std::uint32_t>(sorted_ids_.size())});
}

std::vector<grammar::Symbol> TokenTable::symbols_of(std::int32_t id) const {
  const int offset = tokenizer_.is_special(id) ? grammar::kSpecial : 0;
  const std::string bytes = tokenizer_.token_bytes(id);
  std::vector<grammar::Symbol> symbols;
  symbols.reserve(bytes.size());
  for (const unsigned char byte : bytes) symbols.push_back(byte + offset);
  return symbols;
}

TokenMask TokenTable::allowed(Automaton& automaton, grammar::StateId state) const {
  const int ready = std::min(automaton.free_characters(state), kMaxPlain);
  TokenMask mask = plain_[ready];
  const std::int64_t work_limit = automaton.work() + kMaxWorkForMask;
  std::vector<grammar::StateId> states(longest_ + 1, state);
  for (std::size_t i = 0; i + 1 < trie_.size();) {
    const TrieNode& node = trie_[i];
    grammar::StateId next = Automaton::kDead;
    if (node.characters > ready) next = automaton.known_step(states[node.depth], node.symbol);
    if (next == Automaton::kUnknown) {
      const bool is_affordable = node.depth == 0 || automaton.work() < work_limit;
      next = is_affordable ? automaton.step(states[node.depth], node.symbol) : Automaton::kDead;
    }
    if (next == Automaton::kDead) {
      i = node.end;
      continue;
    }
    states[node.depth + 1] = next;
    ++i;
    for (std::uint32_t k = node.first_id; k < trie_[i].first_id; ++k) {
      allow_token(mask, sorted_ids_[k]);
    }
  }
  return mask;
}

std::shared_ptr<const TokenTable> make_token_table(const Tokenizer& tokenizer) {
  return std::make_shared<const TokenTable>(tokenizer);
}

}  // namespace heddle::llm
