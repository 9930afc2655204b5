#include "llm/tokenizer/vocabulary.h"

#include <algorithm>
#include <charconv>

#include "base/fail.h"
#include "io/quote.h"

namespace heddle::llm {

void require_short(std::string_view text, std::string_view what) {
  HEDDLE_REQUIRE(text.size() <= kMaxTokenBytes, "{} has more than {} bytes: {}", what,
                 kMaxTokenBytes, io::quote(text));
}

std::optional<char> byte_of_token(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

void Vocabulary::reserve(std::size_t count) {
  tokens_.reserve(count);
  ids_.reserve(count);
}

void Vocabulary::add(std::string_view token, std::int64_t id) {
  HEDDLE_REQUIRE(id >= 0 && id < kMaxTokens, "the id {} of the token {} is out of range", id,
                 io::quote(token));
  require_short(token, "a token");
  const auto& [narrow_id, stored] = *tokens_.try_emplace(static_cast<TokenId>(id), token).first;
  HEDDLE_REQUIRE(stored == token, "the tokens {} and {} share the id {}", io::quote(stored),
                 io::quote(token), id);
  ids_[stored] = narrow_id;
  id_limit_ = std::max(id_limit_, narrow_id + 1);
  longest_token_ = std::max(longest_token_, token.size());
}

std::optional<TokenId> Vocabulary::id_of(std::string_view token) const {
  const auto found = ids_.find(token);
  if (found == ids_.end()) return std::nullopt;
  return found->second;
}

const std::string* Vocabulary::token_of(TokenId id) const {
  const auto found = tokens_.find(id);
  return found == tokens_.end() ? nullptr : &found->second;
}

bool Vocabulary::append_byte_tokens(std::string_view bytes, std::vector<TokenId>& ids) const {
  const std::size_t before = ids.size();
  for (const unsigned char byte : bytes) {
    const auto id = id_of(fmt::format("<0x{:02X}>", byte));
    if (!id) {
      ids.resize(before);
      return false;
    }
    ids.push_back(*id);
  }
  return true;
}

TokenId Vocabulary::unknown_id(const std::optional<std::string>& unknown) const {
  const auto id = unknown ? id_of(*unknown) : std::nullopt;
  HEDDLE_REQUIRE(id, "encode: the vocabulary lacks part of the text, and an unknown token for it");
  return *id;
}

}  // namespace heddle::llm
