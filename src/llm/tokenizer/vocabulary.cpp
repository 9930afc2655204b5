#include "llm/tokenizer/vocabulary.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "io/quote.h"

namespace heddle::llm {

void Vocabulary::reserve(std::size_t count) {
  tokens_.reserve(count);
  ids_.reserve(count);
}

void Vocabulary::add(std::string_view token, std::int64_t id) {
  HEDDLE_REQUIRE(id >= 0 && id < std::numeric_limits<TokenId>::max(),
                 "the id {} of the token {} is out of range", id, io::quote(token));
  const auto& [narrow_id, stored] = *tokens_.try_emplace(static_cast<TokenId>(id), token).first;
  HEDDLE_REQUIRE(stored == token, "the tokens {} and {} share the id {}", io::quote(stored),
                 io::quote(token), id);
  ids_[stored] = narrow_id;
  id_limit_ = std::max(id_limit_, narrow_id + 1);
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

}  // namespace heddle::llm
