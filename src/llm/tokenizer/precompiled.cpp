#include <utf8proc.h>

#include <utility>

#include "io/formats/bytes.h"
#include "llm/tokenizer/stages.h"

namespace heddle::llm {
namespace {

// Heddle builds without OpenSSL too.
std::string from_base64(std::string_view text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  std::uint32_t bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const std::size_t value = kDigits.find(digit);
    HEDDLE_REQUIRE(value != kDigits.npos, "the precompiled_charsmap is not base 64");
    bits = bits << 6 | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

/// Of the grapheme cluster that starts at `end`.
std::size_t cluster_end(std::string_view text, std::size_t end, utf8proc_int32_t& state) {
  char32_t last = next_character(text, end);
  for (std::size_t ahead = end; end < text.size(); end = ahead) {
    const char32_t next = next_character(text, ahead);
    if (utf8proc_grapheme_break_stateful(std::exchange(last, next), next, &state)) break;
  }
  return end;
}

/// The size of a double-array trie, the trie, and the texts that it leads to, each ended by a zero.
class CharacterMap {
 public:
  explicit CharacterMap(std::string_view bytes) {
    const std::size_t size = bytes.size() >= 4 ? io::number_at<std::uint32_t>(bytes.data()) : 0;
    HEDDLE_REQUIRE(
        size >= 4 && size % 4 == 0 && size + 4 <= bytes.size() && is_utf8(bytes.substr(4 + size)),
        "the precompiled_charsmap is damaged");
    units_.resize(size / 4);
    std::memcpy(units_.data(), bytes.data() + 4, size);
    texts_ = bytes.substr(4 + size);
  }

  void operator()(Passage& passage) const {
    const std::string_view text = passage.text;
    Passage mapped;
    const auto write = [&](std::size_t start, std::string_view part) {
      mapped.text += part;
      check_growth(text.size(), mapped.text.size());
      // The library counts a character that follows dropped ones as the first.
      if (passage.lead > 0 && (start < passage.lead || mapped.lead == 0)) {
        mapped.lead = mapped.text.size();
      }
    };
    utf8proc_int32_t state = 0;
    for (std::size_t start = 0, end = 0; start < text.size(); start = end) {
      end = cluster_end(text, start, state);
      // As the tokenizers library has it: a short cluster is replaced whole if any start of it is.
      const std::string_view cluster = text.substr(start, end - start);
      if (const auto whole = cluster.size() < 6 ? replacement(cluster) : std::nullopt) {
        write(start, *whole);
        continue;
      }
      for (std::size_t next = start; start < end; start = next) {
        next_character(text, next);
        const std::string_view character = text.substr(start, next - start);
        write(start, replacement(character).value_or(character));
      }
    }
    passage = std::move(mapped);
  }

 private:
  std::uint32_t unit(std::size_t place) const { return place < units_.size() ? units_[place] : 0; }
  static std::uint32_t offset(std::uint32_t unit) { return unit >> 10 << ((unit & 0x200) >> 6); }

  /// That of the shortest key that `text` starts with.
  std::optional<std::string_view> replacement(std::string_view text) const {
    std::size_t place = offset(unit(0));
    for (const unsigned char byte : text) {
      const std::uint32_t child = unit(place ^ byte);
      if (byte == 0 || (child & 0x800000FF) != byte) break;
      place ^= byte ^ offset(child);
      if ((child & 0x100) == 0) continue;
      const std::size_t start = unit(place) & 0x7FFFFFFF;
      HEDDLE_REQUIRE(start < texts_.size() && (texts_[start] & 0xC0) != 0x80,
                     "encode: the tokenizer's precompiled_charsmap is damaged");
      return texts_.c_str() + start;
    }
    return std::nullopt;
  }

  std::vector<std::uint32_t> units_;
  std::string texts_;
};

}  // namespace

Normalizer precompiled_normalizer(std::string_view charsmap) {
  return CharacterMap(from_base64(charsmap));
}

}  // namespace heddle::llm
