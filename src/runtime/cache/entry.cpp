#include "runtime/cache/entry.h"

#include <algorithm>
#include <charconv>

#include "base/fail.h"
#include "base/hash.h"

namespace heddle::runtime::cache {
namespace {

std::string_view take_word(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find(' '));
  text.remove_prefix(std::min(text.size(), word.size() + 1));
  return word;
}

}  // namespace

std::string identity_of(std::string_view dialect, std::string_view source) {
  return content_hash(content_hash(dialect) + content_hash(source));
}

std::string plain_name(std::string_view name) {
  constexpr std::size_t kLongest = 64;
  std::string plain;
  for (const char c : name.substr(0, kLongest)) {
    if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9')) {
      plain += c;
    } else if (!plain.ends_with('_')) {
      plain += '_';
    }
  }
  return plain.empty() ? "_" : plain;
}

std::string serialize(const Entry& entry) {
  return fmt::format("{} {} {} {}\n", entry.identity, entry.binary.size(), entry.name,
                     entry.needs) +
         entry.binary;
}

std::optional<Entry> take_entry(std::string_view& bytes) {
  const std::size_t line_end = bytes.find('\n');
  if (line_end == std::string_view::npos) return std::nullopt;
  std::string_view line = bytes.substr(0, line_end);
  const std::string_view rest = bytes.substr(line_end + 1);
  const std::string_view identity = take_word(line);
  const std::string digits(take_word(line));
  const std::string_view name = take_word(line);

  std::size_t size = 0;
  const char* digits_end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), digits_end, size);
  if (identity.size() != kHashDigits || error != std::errc() || stop != digits_end ||
      size > rest.size()) {
    return std::nullopt;
  }
  bytes = rest.substr(size);
  return Entry{std::string(identity), std::string(name), std::string(line),
               std::string(rest.substr(0, size))};
}

std::string unmet_needs(std::string_view needs, std::string_view offers) {
  const std::string padded = fmt::format(" {} ", offers);
  std::string unmet;
  while (!needs.empty()) {
    const std::string_view word = take_word(needs);
    if (word.empty() || padded.find(fmt::format(" {} ", word)) != std::string::npos) continue;
    if (!unmet.empty()) unmet += ' ';
    unmet += word;
  }
  return unmet;
}

}  // namespace heddle::runtime::cache
