// Python's string operations, on UTF-8.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "llm/jinja/value.h"

namespace heddle::llm::jinja {

/// Whether an optional argument was passed, and is not `none`.
inline bool is_given(const std::optional<Value>& argument) {
  return argument && !argument->is(Type::none);
}

/// `str.isspace`, which takes four more control characters than Unicode does.
bool is_space(char32_t character);

std::int64_t character_count(std::string_view text);

enum class Side { start, end, both };

/// Strips the given characters, or white space where they are absent or none.
std::string strip(std::string_view text, const std::optional<Value>& characters, Side side);

/// Splits at most `limit` times unless that is negative; at white space without a `separator`.
Items split(std::string_view text, const std::optional<Value>& separator, std::int64_t limit);

/// Replaces at most `limit` times unless that is negative.
std::string replace(std::string_view text, std::string_view old_text, std::string_view new_text,
                    std::int64_t limit);

std::string join(const Items& items, std::string_view separator);

enum class Case { lower, upper, capitalized };

/// Refuses the few letters whose other case depends on their neighbours or is several letters.
std::string change_case(std::string_view text, Case wanted);

std::string escape_html(std::string_view text);

/// `text.find(part, start)` in linear time.
std::size_t find_text(std::string_view text, std::string_view part, std::size_t start = 0);

}  // namespace heddle::llm::jinja
