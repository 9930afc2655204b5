#include "llm/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/fail.h"
#include "llm/jinja/printing.h"
#include "llm/unicode.h"

namespace heddle::llm::jinja {
namespace {

utf8proc_int32_t in_case(utf8proc_int32_t character, Case wanted) {
  std::array<utf8proc_int32_t, 4> folded{};
  const bool is_special = wanted == Case::lower
                              ? character == U'\u03A3' || character == U'\u0130'
                              : utf8proc_decompose_char(character, folded.data(), folded.size(),
                                                        UTF8PROC_CASEFOLD, nullptr) > 1;
  if (is_special) refuse(fmt::format("changing the case of U+{:04X}", character));
  if (wanted == Case::lower) return utf8proc_tolower(character);
  return wanted == Case::upper ? utf8proc_toupper(character) : utf8proc_totitle(character);
}

}  // namespace

bool is_space(char32_t character) {
  return is_whitespace(character) || (character >= 0x1C && character <= 0x1F);
}

std::int64_t character_count(std::string_view text) {
  return std::ranges::count_if(text, [](char c) { return (c & 0xC0) != 0x80; });
}

std::string strip(std::string_view text, const std::optional<Value>& characters, Side side) {
  std::vector<char32_t> dropped;
  if (is_given(characters)) {
    const std::string& list = characters->text();
    for (std::size_t i = 0; i < list.size();) dropped.push_back(next_character(list, i));
    std::ranges::sort(dropped);
  }
  const auto drop = [&](char32_t c) {
    return is_given(characters) ? std::ranges::binary_search(dropped, c) : is_space(c);
  };
  if (side != Side::end) text = strip_start(text, drop);
  if (side != Side::start) text = strip_end(text, drop);
  return std::string(text);
}

Items split(std::string_view text, const std::optional<Value>& separator, std::int64_t limit) {
  Items parts;
  const auto take = [&](std::size_t length, std::size_t skipped) {
    require_room(parts.size() * sizeof(Value));
    parts.emplace_back(std::string(text.substr(0, length)));
    text.remove_prefix(length + skipped);
  };
  if (is_given(separator)) {
    const std::string& mark = separator->text();
    HEDDLE_REQUIRE(!mark.empty(), "split: the separator is empty");
    for (std::size_t at = 0;
         std::ssize(parts) != limit && (at = find_text(text, mark)) != text.npos;) {
      take(at, mark.size());
    }
    take(text.size(), 0);
    return parts;
  }
  while (!(text = strip_start(text, is_space)).empty()) {
    const std::size_t rest = strip_start(text, [](char32_t c) { return !is_space(c); }).size();
    take(text.size() - (std::ssize(parts) == limit ? 0 : rest), 0);
  }
  return parts;
}

std::string replace(std::string_view text, std::string_view old_text, std::string_view new_text,
                    std::int64_t limit) {
  std::string result;
  std::size_t copied = 0;
  for (std::int64_t count = 0; count != limit; ++count) {
    std::size_t at = find_text(text, old_text, copied);
    if (old_text.empty() && count > 0) {
      if (at == text.size()) break;
      next_character(text, at);
    }
    if (at == text.npos) break;
    result.append(text, copied, at - copied).append(new_text);
    require_room(result.size());
    copied = at + old_text.size();
  }
  return result.append(text, copied);
}

std::string join(const Items& items, std::string_view separator) {
  std::string result;
  for (const Value& item : items) {
    if (&item != items.data()) result += separator;
    result += to_text(item);
    require_room(result.size());
  }
  return result;
}

std::string change_case(std::string_view text, Case wanted) {
  std::string result;
  for (std::size_t position = 0; position < text.size();) {
    const auto character = static_cast<utf8proc_int32_t>(next_character(text, position));
    append_character(result, in_case(character, wanted));
    if (wanted == Case::capitalized) wanted = Case::lower;
  }
  return result;
}

std::string escape_html(std::string_view text) {
  static constexpr std::pair<std::string_view, std::string_view> kEntities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  std::string result(text);
  for (const auto& [mark, entity] : kEntities) result = replace(result, mark, entity, -1);
  return result;
}

std::size_t find_text(std::string_view text, std::string_view part, std::size_t start) {
  if (part.empty()) return start;
  const void* found = memmem(text.data() + start, text.size() - start, part.data(), part.size());
  return found == nullptr ? text.npos : static_cast<const char*>(found) - text.data();
}

}  // namespace heddle::llm::jinja
