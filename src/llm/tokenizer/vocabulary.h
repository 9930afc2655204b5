#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace heddle::llm {

using TokenId = std::int32_t;

constexpr TokenId kMaxTokens = 1 << 24;
/// Matching takes time in proportion to the longest token.
constexpr std::size_t kMaxTokenBytes = 4096;

/// Throws `ValueError` for more than `kMaxTokenBytes`.
void require_short(std::string_view text, std::string_view what);

/// The byte that a token such as "<0xE2>" stands for.
std::optional<char> byte_of_token(std::string_view token);

/// Tokens and their ids, found in either direction.
class Vocabulary {
 public:
  Vocabulary() = default;
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  void reserve(std::size_t count);
  /// Throws `ValueError` where the id is out of range or belongs to another token.
  void add(std::string_view token, std::int64_t id);

  std::optional<TokenId> id_of(std::string_view token) const;
  /// Null where no token has the id.
  const std::string* token_of(TokenId id) const;

  /// Appends a token such as "<0xE2>" for each byte, or returns false if one is lacking.
  bool append_byte_tokens(std::string_view bytes, std::vector<TokenId>& ids) const;
  /// Throws `ValueError` where there is no such token to stand for unknown text.
  TokenId unknown_id(const std::optional<std::string>& unknown) const;

  std::size_t longest_token() const { return longest_token_; }
  TokenId count() const { return static_cast<TokenId>(tokens_.size()); }
  /// One more than the largest id.
  TokenId id_limit() const { return id_limit_; }

 private:
  std::unordered_map<TokenId, std::string> tokens_;
  // The keys point into `tokens_`.
  std::unordered_map<std::string_view, TokenId> ids_;
  TokenId id_limit_ = 0;
  std::size_t longest_token_ = 0;
};

}  // namespace heddle::llm
