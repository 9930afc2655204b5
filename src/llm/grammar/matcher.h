// Which tokens a grammar allows next.
#pragma once

#include <memory>
#include <span>

#include <heddle/llm/grammar.h>
#include <heddle/llm/tokenizer.h>

namespace heddle::llm {

/// The bytes of each of a tokenizer's tokens, arranged for matching. Threads may share one.
class TokenTable;
std::shared_ptr<const TokenTable> make_token_table(const Tokenizer& tokenizer);

/// One answer's place in a grammar. Stop tokens are the caller's to add and to remove. Where the
/// grammar is so ambiguous that the answer has spent its budget of work, calls throw `ValueError`.
class GrammarMatcher {
 public:
  GrammarMatcher(Grammar grammar, std::shared_ptr<const TokenTable> tokens);
  GrammarMatcher(GrammarMatcher&&) noexcept;
  GrammarMatcher& operator=(GrammarMatcher&&) noexcept;
  ~GrammarMatcher();

  /// Sets bit `id % 32` of word `id / 32` for each token that may come next, and clears the rest.
  /// The mask may be longer or shorter than the vocabulary.
  void fill_mask(std::span<std::uint32_t> mask);
  /// `id` is one that `fill_mask` allowed.
  void accept(std::int32_t id);
  /// Whether the text so far is a whole one.
  bool can_end() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace heddle::llm
