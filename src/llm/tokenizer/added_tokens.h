#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "llm/tokenizer/trie.h"
#include "llm/tokenizer/vocabulary.h"

namespace heddle::llm {

struct AddedToken {
  TokenId id = 0;
  /// Matches only where no letter, digit or underscore touches it.
  bool single_word = false;
  /// Swallows the white space before it.
  bool lstrip = false;
  /// Swallows the white space after it.
  bool rstrip = false;
};

/// Finds tokens that are matched in the text itself, ahead of the model.
class AddedTokenMatcher {
 public:
  /// A token, or else a stretch of text without any.
  struct Piece {
    std::optional<TokenId> id;
    std::string_view text;
  };

  void add(std::string_view content, const AddedToken& token) { tokens_.add(content, token); }

  /// The leftmost match wins, and of those the longest.
  std::vector<Piece> split(std::string_view text) const;

 private:
  Trie<AddedToken> tokens_;
};

}  // namespace heddle::llm
