#include "llm/tokenizer/added_tokens.h"

#include <utf8proc.h>

#include "llm/unicode.h"

namespace heddle::llm {
namespace {

/// Unicode's definition of \w: letters, marks, digits, connectors, joiners and enclosed letters.
bool is_word_character(char32_t c) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(c));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || c == 0x200C || c == 0x200D ||
         (c >= 0x24B6 && c <= 0x24E9) || (c >= 0x1F130 && c <= 0x1F149) ||
         (c >= 0x1F150 && c <= 0x1F169) || (c >= 0x1F170 && c <= 0x1F189);
}

bool touches_word(std::string_view text, std::size_t start, std::size_t end) {
  return (start > 0 && is_word_character(previous_character(text, start))) ||
         (end < text.size() && is_word_character(next_character(text, end)));
}

}  // namespace

std::vector<AddedTokenMatcher::Piece> AddedTokenMatcher::split(std::string_view text) const {
  std::vector<Piece> pieces;
  std::size_t covered = 0;
  std::size_t spaces_end = 0;
  for (std::size_t end = 0; end < text.size();) {
    const std::size_t start = end;
    const AddedToken* token = nullptr;
    ++end;
    tokens_.for_each_prefix(text.substr(start), [&](const AddedToken& found, std::size_t length) {
      token = &found;
      end = start + length;
    });
    if (token == nullptr || (token->single_word && touches_word(text, start, end))) continue;
    std::string_view before = text.substr(covered, start > covered ? start - covered : 0);
    if (token->lstrip) before = strip_end(before, is_whitespace);
    if (!before.empty()) pieces.push_back({std::nullopt, before});
    pieces.push_back({token->id, {}});
    // Tokens made of spaces may match inside a run that was already measured.
    if (token->rstrip && end > spaces_end) {
      spaces_end = text.size() - strip_start(text.substr(end), is_whitespace).size();
    }
    covered = token->rstrip ? spaces_end : end;
  }
  if (covered < text.size()) pieces.push_back({std::nullopt, text.substr(covered)});
  return pieces;
}

}  // namespace heddle::llm
