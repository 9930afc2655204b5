#include "llm/tokenizer/stages.h"

namespace heddle::llm {
namespace {

/// Appends the longest token that fits, again and again. Returns false where none does.
bool append_word_pieces(const Vocabulary& vocabulary, std::string_view word,
                        const std::string& prefix, std::vector<TokenId>& ids) {
  std::string piece;
  for (bool is_first = true; !word.empty(); is_first = false) {
    std::size_t length = std::min(word.size(), vocabulary.longest_token());
    piece.assign(is_first ? "" : prefix).append(word.substr(0, length));
    std::optional<TokenId> id;
    for (; length > 0 && !(id = vocabulary.id_of(piece)); --length) piece.pop_back();
    if (!id) return false;
    ids.push_back(*id);
    word.remove_prefix(length);
  }
  return true;
}

}  // namespace

TokenModel word_piece_model(SharedVocabulary vocabulary, std::string unknown, std::string prefix,
                            std::size_t max_characters) {
  return
      [vocabulary = std::move(vocabulary), unknown = std::move(unknown), prefix = std::move(prefix),
       max_characters](std::string_view word, std::vector<TokenId>& ids) {
        const std::size_t before = ids.size();
        const bool is_short =
            word.size() <= max_characters || to_characters(word).size() <= max_characters;
        if (is_short && append_word_pieces(*vocabulary, word, prefix, ids)) return;
        ids.resize(before);
        ids.push_back(vocabulary->unknown_id(unknown));
      };
}

TokenModel word_level_model(SharedVocabulary vocabulary, std::string unknown) {
  return [vocabulary = std::move(vocabulary), unknown = std::move(unknown)](
             std::string_view word, std::vector<TokenId>& ids) {
    const auto id = vocabulary->id_of(word);
    ids.push_back(id ? *id : vocabulary->unknown_id(unknown));
  };
}

}  // namespace heddle::llm
