#include <array>

#include "llm/tokenizer/stages.h"
#include "llm/unicode.h"

namespace heddle::llm {
namespace {

constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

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

std::string spell_bytes(std::string_view word) {
  std::string spelled;
  for (const unsigned char byte : word) append_character(spelled, kAlphabet.character_of[byte]);
  return spelled;
}

}  // namespace

PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex) {
  const PreTokenizer split =
      use_regex ? split_pre_tokenizer(kGpt2Pattern, SplitBehavior::isolated, false) : nullptr;
  return [=](std::string_view text, std::vector<std::string>& words) {
    std::string spaced = add_prefix_space && !text.starts_with(' ') ? " " : "";
    spaced += text;
    const std::size_t first = words.size();
    if (split) {
      split(spaced, words);
    } else {
      words.push_back(std::move(spaced));
    }
    for (std::size_t i = first; i < words.size(); ++i) words[i] = spell_bytes(words[i]);
  };
}

Decoder byte_level_decoder() {
  return [](std::string_view token, std::string& bytes) {
    const std::size_t start = bytes.size();
    for (std::size_t position = 0; position < token.size();) {
      const char32_t character = next_character(token, position);
      if (character >= kAlphabet.byte_of.size() || kAlphabet.byte_of[character] < 0) {
        // Added tokens are plain text.
        bytes.replace(start, bytes.npos, token);
        return;
      }
      bytes += static_cast<char>(kAlphabet.byte_of[character]);
    }
  };
}

}  // namespace heddle::llm
