#include "llm/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>

#include "base/fail.h"
#include "io/quote.h"
#include "llm/unicode.h"

namespace heddle::llm {
namespace {

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

/// The length of the escape, counted repeat or single byte that `rest` starts with.
std::size_t element_length(std::string_view rest, bool in_class) {
  const bool braced =
      rest.starts_with("\\p{") || rest.starts_with("\\P{") || rest.starts_with("\\x{");
  if (braced) return std::min(rest.find('}'), rest.size() - 1) + 1;
  if (rest[0] == '{' && !in_class) {
    const std::size_t end = rest.find_first_not_of("0123456789,", 1);
    if (end != rest.npos && rest[end] == '}') return end + 1;
  }
  return rest[0] == '\\' && rest.size() > 1 ? 2 : 1;
}

bool differs_between_engines(std::string_view element, std::string_view rest, bool in_class) {
  if (element.size() == 2 && element[0] == '\\') {
    return std::string_view("wWbBhHvVQE").find(element[1]) != element.npos;
  }
  if (in_class) return element == "[" || rest.starts_with("&&");
  if (element[0] == '{' && element.size() > 2) {
    return element[1] == ',' || rest.substr(element.size()).starts_with('+');
  }
  return rest.starts_with("(?m") || rest.starts_with("(*");
}

std::string translate(std::string_view pattern) {
  // PCRE2's own \s also takes U+180E, which Unicode no longer counts as white space.
  const std::string spaces = R"(\t-\r\x{85}\p{Z})";
  std::string result;
  bool in_class = false;
  for (std::string_view rest = pattern; !rest.empty();) {
    const std::string_view element = rest.substr(0, element_length(rest, in_class));
    if (differs_between_engines(element, rest, in_class)) {
      fail<UnsupportedError>("the pattern {} is not supported from {} on", io::quote(pattern),
                             io::quote(rest.substr(0, 12)));
    }
    if (element == "\\s") {
      result += in_class ? spaces : "[" + spaces + "]";
    } else if (element == "\\S") {
      result += in_class ? R"(\P{White_Space})" : "[^" + spaces + "]";
    } else {
      result += element;
    }
    if (element == "[" || element == "]") in_class = element == "[";
    rest.remove_prefix(element.size());
  }
  return result;
}

}  // namespace

Regex::Regex(std::string_view pattern) {
  const std::string translated = translate(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C,
                            &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) {
    fail<UnsupportedError>("the pattern {} is not supported: {}", io::quote(pattern),
                           error_text(error));
  }
  // Where this fails, PCRE2 interprets the pattern instead.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

std::vector<std::string_view> Regex::find_all(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!data) throw std::bad_alloc();
  std::vector<std::string_view> matches;
  for (std::size_t position = 0; position < text.size();) {
    const auto search = [&](std::uint32_t options) {
      return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                         position, PCRE2_NO_UTF_CHECK | options, data.get(), nullptr);
    };
    int result = search(0);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = search(PCRE2_NO_JIT);
    if (result == PCRE2_ERROR_NOMATCH) break;
    HEDDLE_REQUIRE(result >= 0, "encode: the tokenizer's pattern gave up on this text: {}",
                   error_text(result));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data.get());
    const std::string_view match = text.substr(bounds[0], bounds[1] - bounds[0]);
    // An empty match does not count where the last match ended.
    if (!match.empty() || matches.empty() || matches.back().end() != match.begin()) {
      matches.push_back(match);
    }
    position = bounds[1];
    if (match.empty() && position < text.size()) next_character(text, position);
  }
  return matches;
}

std::string escape_regex(std::string_view text) {
  std::string pattern;
  for (std::size_t position = 0; position < text.size();) {
    pattern += fmt::format("\\x{{{:x}}}", std::uint32_t{next_character(text, position)});
  }
  return pattern;
}

}  // namespace heddle::llm
