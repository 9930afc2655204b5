#include "llm/unicode.h"

#include <utf8proc.h>

#include <array>

#include "base/fail.h"

namespace heddle::llm {
namespace {

struct Utf8Run {
  /// The bytes that a character could start with; at least one.
  std::size_t length;
  bool is_whole;
};

// utf8proc says only that a sequence is broken. Replacement also needs to know where it broke.
Utf8Run measure(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0xC2 || lead > 0xF4) return {1, lead < 0x80};
  const std::size_t needed = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  std::size_t length = 1;
  for (; length < needed && length < bytes.size(); ++length) {
    const auto byte = static_cast<unsigned char>(bytes[length]);
    if (byte < low || byte > high) break;
    low = 0x80;
    high = 0xBF;
  }
  return {length, length == needed};
}

std::size_t valid_length(std::string_view bytes) {
  std::size_t position = 0;
  while (position < bytes.size()) {
    const Utf8Run sequence = measure(bytes.substr(position));
    if (!sequence.is_whole) break;
    position += sequence.length;
  }
  return position;
}

}  // namespace

bool is_utf8(std::string_view bytes) { return valid_length(bytes) == bytes.size(); }

void require_utf8(std::string_view text, std::string_view operation) {
  const std::size_t valid = valid_length(text);
  HEDDLE_REQUIRE(valid == text.size(), "{}: the text is not UTF-8 at byte {} (0x{:02X})", operation,
                 valid, static_cast<unsigned char>(text[valid]));
}

std::string take_characters(std::string& bytes, bool is_end) {
  std::string text;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const auto [length, is_whole] = measure(rest);
    if (!is_whole && !is_end && length == rest.size()) break;
    text += is_whole ? rest.substr(0, length) : "\uFFFD";
    rest.remove_prefix(length);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

char32_t next_character(std::string_view text, std::size_t& position) {
  utf8proc_int32_t character = 0;
  const auto length =
      utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data() + position),
                       static_cast<utf8proc_ssize_t>(text.size() - position), &character);
  if (length <= 0) fail<InternalError>("text: byte {} starts no character", position);
  position += length;
  return character;
}

char32_t previous_character(std::string_view text, std::size_t& position) {
  do {
    --position;
  } while (position > 0 && (text[position] & 0xC0) == 0x80);
  std::size_t start = position;
  return next_character(text, start);
}

std::u32string to_characters(std::string_view text) {
  std::u32string characters;
  for (std::size_t position = 0; position < text.size();) {
    characters += next_character(text, position);
  }
  return characters;
}

void append_character(std::string& text, char32_t character) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), length);
}

bool is_whitespace(char32_t character) {
  if ((character >= '\t' && character <= '\r') || character == 0x85) return true;
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

}  // namespace heddle::llm
