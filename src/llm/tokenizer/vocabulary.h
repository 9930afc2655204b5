#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

namespace heddle::llm {

using TokenId = std::int32_t;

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

  TokenId count() const { return static_cast<TokenId>(tokens_.size()); }
  /// One more than the largest id.
  TokenId id_limit() const { return id_limit_; }

 private:
  std::unordered_map<TokenId, std::string> tokens_;
  // The keys point into `tokens_`.
  std::unordered_map<std::string_view, TokenId> ids_;
  TokenId id_limit_ = 0;
};

}  // namespace heddle::llm
