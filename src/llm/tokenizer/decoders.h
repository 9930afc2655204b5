// The stages of decoding. Tokens flow through them one at a time, so that a stream and a whole text
// are decoded by the same code.
#pragma once

#include <heddle/llm/tokenizer.h>

#include "llm/tokenizer/stages.h"

namespace heddle::llm {

using detail::DecoderState;
using Tokens = std::vector<std::string>;

class Decoder {
 public:
  virtual ~Decoder() = default;

  /// Takes the next token, and appends those that no later one can change.
  virtual void push(std::string token, DecoderState& state, Tokens& out) const = 0;
  /// Appends what was held back: all at the text's end, and else what the next token does not need.
  virtual void flush(bool /*is_end*/, DecoderState& /*state*/, Tokens& /*out*/) const {}
  /// What a token becomes in the middle of a text, which need not be UTF-8.
  virtual std::string bytes_of(std::string token) const { return token; }
};

using SharedDecoder = std::shared_ptr<const Decoder>;

/// Joins all tokens into one, as `Fuse` does: what it passes on are pieces of that one.
SharedDecoder byte_level_decoder();
SharedDecoder byte_fallback_decoder();
SharedDecoder replace_decoder(Regex pattern, std::string content);
SharedDecoder metaspace_decoder(std::string mark, PrependScheme scheme);
SharedDecoder word_piece_decoder(std::string prefix, bool cleanup);
SharedDecoder word_suffix_decoder(std::string suffix);
SharedDecoder ctc_decoder(std::string padding, std::string word_delimiter, bool cleanup);
/// Puts a space between tokens.
SharedDecoder spacing_decoder();

/// Drops up to `start` and `stop` copies of `mark` from the ends of each token, or of the text.
SharedDecoder strip_tokens_decoder(std::string mark, std::size_t start, std::size_t stop);
SharedDecoder strip_text_decoder(std::string mark, std::size_t start, std::size_t stop);

/// Collects the pieces of a joined token, for a decoder that needs it whole.
SharedDecoder whole_text_decoder(SharedDecoder decoder);

}  // namespace heddle::llm
