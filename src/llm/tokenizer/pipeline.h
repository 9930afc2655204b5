#pragma once

#include <unordered_set>

#include "llm/tokenizer/added_tokens.h"
#include "llm/tokenizer/stages.h"

namespace heddle::llm {

/// All that a `tokenizer.json` declares, in the order that it applies.
struct TokenizerStages {
  AddedTokenMatcher raw_tokens;
  std::vector<Normalizer> normalizers;
  AddedTokenMatcher normalized_tokens;
  std::vector<PreTokenizer> pre_tokenizers;
  TokenModel model;
  /// The special tokens that the post-processor puts around a text.
  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;
  Decoder decoder;

  std::shared_ptr<Vocabulary> vocabulary = std::make_shared<Vocabulary>();
  Vocabulary added_vocabulary;
  /// An added token that matches normalized text also decodes to it.
  std::unordered_map<TokenId, std::string> normalized_spellings;
  std::unordered_set<TokenId> special_ids;

  std::string normalize(std::string text) const {
    for (const Normalizer& normalizer : normalizers) normalizer(text);
    return text;
  }

  /// Null where no token has the id.
  const std::string* token_of(TokenId id) const {
    if (normalized_spellings.contains(id)) return &normalized_spellings.at(id);
    const std::string* added = added_vocabulary.token_of(id);
    return added != nullptr ? added : vocabulary->token_of(id);
  }
};

/// Fills empty `stages` from a `tokenizer.json`.
void read_tokenizer_file(const std::string& path, TokenizerStages& stages);

}  // namespace heddle::llm
