// The stages of a tokenizer, in the order that text passes through them. Each is immutable.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "llm/tokenizer/vocabulary.h"

namespace heddle::llm {

using Normalizer = std::function<void(std::string& text)>;

/// Appends the words of a text, none of them empty. No token crosses from one word to the next.
using PreTokenizer = std::function<void(std::string_view text, std::vector<std::string>& words)>;

/// Appends the tokens of one word.
using TokenModel = std::function<void(std::string_view word, std::vector<TokenId>& ids)>;

/// Appends the bytes that a token stands for, which need not be whole characters.
using Decoder = std::function<void(std::string_view token, std::string& bytes)>;

enum class NormalForm { nfc, nfd, nfkc, nfkd };

Normalizer unicode_normalizer(NormalForm form);
Normalizer lowercase_normalizer();

/// What becomes of each match of a splitting pattern.
enum class SplitBehavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

/// `pattern` is in Oniguruma's syntax. `invert` swaps the matches and the text between them.
PreTokenizer split_pre_tokenizer(std::string_view pattern, SplitBehavior behavior, bool invert);

/// Spells each byte as one printable character, after splitting as GPT-2 does if `use_regex`.
PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex);
Decoder byte_level_decoder();

struct BpeOptions {
  /// Stands for a character outside the vocabulary. Without it such a character is dropped.
  std::optional<TokenId> unknown;
  bool fuse_unknown = false;
  /// A word that is itself in the vocabulary is that one token.
  bool ignore_merges = false;
};

/// `merges` come in order of priority, and need not outlive the call.
TokenModel bpe_model(std::shared_ptr<const Vocabulary> vocabulary,
                     const std::vector<std::pair<std::string_view, std::string_view>>& merges,
                     const BpeOptions& options);

}  // namespace heddle::llm
