#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::llm {

namespace detail {

/// What one stage of decoding remembers between tokens.
struct DecoderState {
  std::string held;
  std::size_t count = 0;
};

}  // namespace detail

/// The pipeline that a Hugging Face `tokenizer.json` declares, without its padding and truncation.
/// It is immutable: copies are cheap, and threads may share one.
class Tokenizer {
 public:
  /// Reads a `tokenizer.json`, or the tokenizer in a GGUF file. Throws `IoError`, `ValueError`, or
  /// `UnsupportedError` naming a stage that Heddle lacks.
  static Tokenizer from_file(const std::string& path);
  /// That of a hub name, a model's folder or a GGUF file. Throws as `from_file` does, and `IoError`
  /// where the model has no tokenizer.
  static Tokenizer from_model(const std::string& model);

  /// `add_special_tokens` adds what the file puts around a text, such as a BOS token; pass false
  /// for the output of a chat template. Throws `ValueError` unless `text` is UTF-8.
  std::vector<std::int32_t> encode(std::string_view text, bool add_special_tokens = true) const;

  /// Always gives UTF-8: bytes that form no character become U+FFFD. An id without a token gives
  /// no text, as a model may have more rows than its vocabulary.
  std::string decode(const std::vector<std::int32_t>& ids, bool skip_special_tokens = true) const;

  std::optional<std::int32_t> token_to_id(std::string_view token) const;
  std::optional<std::string> id_to_token(std::int32_t id) const;
  /// What the token adds in the middle of a text, which need not be whole characters. Empty for an
  /// id without a token.
  std::string token_bytes(std::int32_t id) const;
  /// Whether `skip_special_tokens` leaves it out.
  bool is_special(std::int32_t id) const;

  /// One more than the largest id, added tokens included.
  std::int32_t vocabulary_size() const;

 private:
  friend class StreamDecoder;
  struct Pipeline;
  explicit Tokenizer(std::shared_ptr<const Pipeline> pipeline);

  std::shared_ptr<const Pipeline> pipeline_;
};

/// Decodes one token at a time. Each piece is UTF-8, and the pieces join to what `decode` gives.
class StreamDecoder {
 public:
  /// The text goes on from `context`, such as a prompt, whose own text is not given. A decoder that
  /// drops the space at the start of a text then keeps the one before an answer's first word.
  explicit StreamDecoder(Tokenizer tokenizer, bool skip_special_tokens = true,
                         const std::vector<std::int32_t>& context = {});

  /// The text that `id` completes. What a later token could change is held back, such as the start
  /// of a character.
  std::string push(std::int32_t id);
  /// Ends the text, and gives what was held back, with U+FFFD for a character that was never
  /// finished.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  bool skip_special_tokens_;
  std::vector<detail::DecoderState> states_;
};

}  // namespace heddle::llm
