#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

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

  void add(std::string_view content, const AddedToken& token);

  /// The leftmost match wins, and of those the longest.
  std::vector<Piece> split(std::string_view text) const;

 private:
  /// The longest token that `text` starts with and its length; else null and zero.
  std::pair<const AddedToken*, std::size_t> longest_prefix(std::string_view text) const;

  // A trie over bytes. An edge's key is its node times 256 plus its byte, and node 0 is the root.
  std::unordered_map<std::size_t, std::size_t> edges_;
  std::vector<std::optional<AddedToken>> nodes_{std::nullopt};
};

}  // namespace heddle::llm
