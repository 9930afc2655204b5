#pragma once

#include <unordered_set>

#include "io/json.h"
#include "llm/tokenizer/added_tokens.h"
#include "llm/tokenizer/decoders.h"

namespace heddle::llm {

/// All that a tokenizer does, in the order that it applies.
struct TokenizerStages {
  AddedTokenMatcher raw_tokens;
  std::vector<Normalizer> normalizers;
  AddedTokenMatcher normalized_tokens;
  std::vector<PreTokenizer> pre_tokenizers;
  TokenModel model;
  /// The special tokens that the post-processor puts around a text.
  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;
  std::vector<SharedDecoder> decoders;

  std::shared_ptr<Vocabulary> vocabulary = std::make_shared<Vocabulary>();
  Vocabulary added_vocabulary;
  /// An added token that matches normalized text also decodes to it.
  std::unordered_map<TokenId, std::string> normalized_spellings;
  std::unordered_set<TokenId> special_ids;

  Passage normalize(Passage passage) const;
  /// Appends the ids of valid UTF-8, without `prefix` and `suffix`.
  void encode(std::string_view text, std::vector<TokenId>& ids) const;

  /// Null where no token has the id.
  const std::string* token_of(TokenId id) const;
  std::optional<TokenId> id_of(std::string_view token) const;
  TokenId id_limit() const { return std::max(vocabulary->id_limit(), added_vocabulary.id_limit()); }
};

struct Tokenizer::Pipeline : TokenizerStages {};

/// Each fills empty `stages`.
void read_tokenizer_json(const io::Json& file, TokenizerStages& stages);
void read_gguf_tokenizer(const std::map<std::string, std::string>& metadata,
                         TokenizerStages& stages);

}  // namespace heddle::llm
