// The stages of encoding, in the order that text passes through them. Each is immutable.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "llm/tokenizer/regex.h"
#include "llm/tokenizer/vocabulary.h"
#include "llm/unicode.h"

namespace heddle::llm {

/// A stretch of the text being encoded.
struct Passage {
  std::string text;
  /// How many of its bytes came from the very first character, which `Metaspace` may ask.
  std::size_t lead = 0;

  /// `part` lies in `text`.
  Passage slice(std::string_view part) const {
    const auto offset = static_cast<std::size_t>(part.data() - text.data());
    return {std::string(part), lead > offset ? std::min(lead - offset, part.size()) : 0};
  }

  void prepend(std::string_view prefix) {
    text.insert(0, prefix);
    if (lead > 0) lead += prefix.size();
  }

  /// `write(character, out)` appends what each character becomes.
  template <class Write>
  void map_characters(Write write) {
    Passage mapped;
    for (std::size_t position = 0; position < text.size();) {
      write(next_character(text, position), mapped.text);
      if (position <= lead) mapped.lead = mapped.text.size();
    }
    *this = std::move(mapped);
  }
};

/// Throws `ValueError` where a text has grown more than any real pipeline makes it, as a chain of
/// stages that each double it would take all memory.
void check_growth(std::size_t before, std::size_t after);

using Normalizer = std::function<void(Passage& passage)>;

/// Appends the words of a passage, none of them empty. No token crosses from one word to the next.
using PreTokenizer = std::function<void(const Passage& passage, std::vector<Passage>& words)>;

/// Appends the tokens of one word.
using TokenModel = std::function<void(std::string_view word, std::vector<TokenId>& ids)>;

enum class NormalForm { nfc, nfd, nfkc, nfkd };

Normalizer unicode_normalizer(NormalForm form);
Normalizer lowercase_normalizer();
/// Drops marks: the non-spacing ones, or all.
Normalizer accent_normalizer(bool only_non_spacing);
/// BERT's: drops control characters, and makes all white space a space.
Normalizer control_normalizer();
/// BERT's: puts a space on each side of a Chinese character.
Normalizer ideograph_normalizer();
Normalizer nmt_normalizer();
Normalizer strip_normalizer(bool left, bool right);
Normalizer prepend_normalizer(std::string prefix);
Normalizer replace_normalizer(Regex pattern, std::string content);
/// SentencePiece's table of replacements, in base 64.
Normalizer precompiled_normalizer(std::string_view charsmap);
/// Spells each byte as one printable character.
Normalizer byte_level_normalizer();

/// What becomes of each match of a splitting pattern.
enum class SplitBehavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

/// `pattern` is in Oniguruma's syntax. `invert` swaps the matches and the text between them.
PreTokenizer split_pre_tokenizer(std::string_view pattern, SplitBehavior behavior, bool invert);

constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// Spells bytes as `byte_level_normalizer` does, after splitting as GPT-2 does if `use_regex`.
PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex);

/// Which passages get a space before them, unless they have one.
enum class PrependScheme { always, first, never };

/// Spells a space as `mark`, and starts a word at each if `split`.
PreTokenizer metaspace_pre_tokenizer(const std::string& mark, PrependScheme scheme, bool split);

/// What a model does with text outside its vocabulary.
struct Fallback {
  /// The token that stands for it.
  std::optional<std::string> unknown = {};
  /// Tokens such as "<0xE2>" spell its bytes instead, if the vocabulary has them.
  bool bytes = false;
};

struct BpeMerge {
  std::string_view left;
  std::string_view right;
  /// The lowest goes first, and of equal ones the leftmost.
  int rank;
};

struct BpeOptions {
  /// Without either kind, a character outside the vocabulary is dropped.
  Fallback fallback = {};
  bool fuse_unknown = false;
  /// A word that is itself in the vocabulary is that one token.
  bool ignore_merges = false;
  /// Of the tokens that do not start a word, and of those that end one.
  std::string prefix = {};
  std::string suffix = {};
};

using SharedVocabulary = std::shared_ptr<const Vocabulary>;

/// `merges` need not outlive the call.
TokenModel bpe_model(SharedVocabulary vocabulary, const std::vector<BpeMerge>& merges,
                     const BpeOptions& options);
/// A word of more than `max_characters` is unknown.
TokenModel word_piece_model(SharedVocabulary vocabulary, std::string unknown, std::string prefix,
                            std::size_t max_characters);
TokenModel word_level_model(SharedVocabulary vocabulary, std::string unknown);
/// `scores` has the log-probability of each id.
TokenModel unigram_model(SharedVocabulary vocabulary, std::vector<double> scores,
                         Fallback fallback);

}  // namespace heddle::llm
