// UTF-8 text. Unless a function says otherwise, its input must be valid.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace heddle::llm {

/// Takes any bytes.
bool is_utf8(std::string_view bytes);
/// Throws `ValueError`, opening with `operation`, unless `text` is UTF-8.
void require_utf8(std::string_view text, std::string_view operation);

/// Removes the characters at the front of any `bytes` and returns them, with U+FFFD for each
/// broken sequence. An unfinished last character stays in `bytes` unless `is_end`.
std::string take_characters(std::string& bytes, bool is_end);

/// The character that starts at `position`, which moves past it.
char32_t next_character(std::string_view text, std::size_t& position);
/// The character that ends at `position`, which moves to its start.
char32_t previous_character(std::string_view text, std::size_t& position);

std::u32string to_characters(std::string_view text);
void append_character(std::string& text, char32_t character);

/// Unicode's White_Space property.
bool is_whitespace(char32_t character);

/// `text` without the characters at its start for which `drop` holds.
template <class Predicate>
std::string_view strip_start(std::string_view text, Predicate drop) {
  for (std::size_t next = 0; !text.empty() && drop(next_character(text, next)); next = 0) {
    text.remove_prefix(next);
  }
  return text;
}

/// `text` without the characters at its end for which `drop` holds.
template <class Predicate>
std::string_view strip_end(std::string_view text, Predicate drop) {
  for (std::size_t end = text.size(); end > 0 && drop(previous_character(text, end));) {
    text = text.substr(0, end);
  }
  return text;
}

}  // namespace heddle::llm
