#include <array>

#include "llm/tokenizer/decoders.h"

namespace heddle::llm {
namespace {

/// Visible Latin-1 characters stand for themselves, and the other 68 bytes take U+0100 onwards.
struct Alphabet {
  std::array<char32_t, 256> character_of{};
  /// -1 for a character that stands for no byte.
  std::array<int, 256 + 68> byte_of{};

  constexpr Alphabet() {
    byte_of.fill(-1);
    char32_t spare = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
      character_of[byte] = visible ? byte : spare++;
      byte_of[character_of[byte]] = byte;
    }
  }
};

constexpr Alphabet kAlphabet;

void spell_bytes(Passage& passage) {
  Passage spelled;
  for (std::size_t i = 0; i < passage.text.size(); ++i) {
    append_character(spelled.text,
                     kAlphabet.character_of[static_cast<unsigned char>(passage.text[i])]);
    if (i < passage.lead) spelled.lead = spelled.text.size();
  }
  passage = std::move(spelled);
}

class ByteLevelDecoder : public Decoder {
 public:
  void push(std::string token, DecoderState& state, Tokens& out) const override {
    state.held += bytes_of(std::move(token));
    flush(false, state, out);
  }

  void flush(bool is_end, DecoderState& state, Tokens& out) const override {
    out.push_back(take_characters(state.held, is_end));
  }

  std::string bytes_of(std::string token) const override {
    std::string bytes;
    for (std::size_t position = 0; position < token.size();) {
      const char32_t character = next_character(token, position);
      // Added tokens are plain text.
      if (character >= kAlphabet.byte_of.size() || kAlphabet.byte_of[character] < 0) return token;
      bytes += static_cast<char>(kAlphabet.byte_of[character]);
    }
    return bytes;
  }
};

}  // namespace

Normalizer byte_level_normalizer() { return spell_bytes; }

PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex) {
  const PreTokenizer split =
      use_regex ? split_pre_tokenizer(kGpt2Pattern, SplitBehavior::isolated, false) : nullptr;
  return [=](Passage passage, std::vector<Passage>& words) {
    if (add_prefix_space && !passage.text.starts_with(' ')) passage.prepend(" ");
    const std::size_t first = words.size();
    if (split) {
      split(passage, words);
    } else {
      words.push_back(std::move(passage));
    }
    for (std::size_t i = first; i < words.size(); ++i) spell_bytes(words[i]);
  };
}

SharedDecoder byte_level_decoder() { return std::make_shared<ByteLevelDecoder>(); }

}  // namespace heddle::llm
