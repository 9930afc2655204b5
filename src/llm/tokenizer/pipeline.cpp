#include "llm/tokenizer/pipeline.h"

namespace heddle::llm {
namespace {

/// Encodes normalized text that holds no added token.
void encode_words(const TokenizerStages& stages, Passage passage, std::vector<TokenId>& ids) {
  const std::size_t size = passage.text.size();
  std::vector<Passage> words;
  words.push_back(std::move(passage));
  for (const PreTokenizer& pre_tokenizer : stages.pre_tokenizers) {
    std::vector<Passage> finer;
    for (const Passage& word : words) pre_tokenizer(word, finer);
    words = std::move(finer);
    std::size_t total = 0;
    for (const Passage& word : words) total += word.text.size();
    check_growth(size, total);
  }
  for (const Passage& word : words) stages.model(word.text, ids);
}

template <class Encode>
void encode_around(const AddedTokenMatcher& tokens, const Passage& passage,
                   std::vector<TokenId>& ids, Encode encode_rest) {
  for (const auto& piece : tokens.split(passage.text)) {
    if (piece.id) {
      ids.push_back(*piece.id);
    } else {
      encode_rest(passage.slice(piece.text));
    }
  }
}

}  // namespace

void check_growth(std::size_t before, std::size_t after) {
  constexpr std::size_t kMaxGrowth = 64;
  HEDDLE_REQUIRE(after <= kMaxGrowth * before + 4 * kMaxTokenBytes,
                 "tokenizer: its stages make the text more than {} times as long", kMaxGrowth);
}

Passage TokenizerStages::normalize(Passage passage) const {
  const std::size_t size = passage.text.size();
  for (const Normalizer& normalizer : normalizers) {
    normalizer(passage);
    check_growth(size, passage.text.size());
  }
  return passage;
}

void TokenizerStages::encode(std::string_view text, std::vector<TokenId>& ids) const {
  Passage whole{std::string(text)};
  if (!text.empty()) next_character(text, whole.lead);
  encode_around(raw_tokens, whole, ids, [&](Passage raw) {
    encode_around(normalized_tokens, normalize(std::move(raw)), ids,
                  [&](Passage plain) { encode_words(*this, std::move(plain), ids); });
  });
}

const std::string* TokenizerStages::token_of(TokenId id) const {
  if (normalized_spellings.contains(id)) return &normalized_spellings.at(id);
  const std::string* added = added_vocabulary.token_of(id);
  return added != nullptr ? added : vocabulary->token_of(id);
}

std::optional<TokenId> TokenizerStages::id_of(std::string_view token) const {
  const auto added = added_vocabulary.id_of(token);
  return added ? added : vocabulary->id_of(token);
}

}  // namespace heddle::llm
