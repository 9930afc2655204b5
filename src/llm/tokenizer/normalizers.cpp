#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "llm/tokenizer/stages.h"
#include "llm/unicode.h"

namespace heddle::llm {
namespace {

using Characters = std::vector<utf8proc_int32_t>;

// utf8proc's own ordering of marks takes quadratic time on a long run of them.
void sort_marks(Characters& characters) {
  const auto rank = [](utf8proc_int32_t c) { return utf8proc_get_property(c)->combining_class; };
  for (auto start = characters.begin(); start != characters.end();) {
    const auto end = std::find_if(start, characters.end(), [&](auto c) { return rank(c) == 0; });
    if (end - start > 1) std::ranges::stable_sort(start, end, {}, rank);
    start = end == start ? end + 1 : end;
  }
}

Characters decompose(std::string_view text, bool compatibility) {
  const auto options =
      utf8proc_option_t(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  Characters characters;
  // The longest decomposition, of U+FDFA, has 18 characters.
  std::array<utf8proc_int32_t, 32> parts{};
  for (std::size_t position = 0; position < text.size();) {
    const auto character = static_cast<utf8proc_int32_t>(next_character(text, position));
    const auto count =
        utf8proc_decompose_char(character, parts.data(), parts.size(), options, nullptr);
    characters.insert(characters.end(), parts.begin(), parts.begin() + count);
  }
  sort_marks(characters);
  return characters;
}

}  // namespace

Normalizer unicode_normalizer(NormalForm form) {
  return [form](std::string& text) {
    if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return;
    Characters characters = decompose(text, form == NormalForm::nfkc || form == NormalForm::nfkd);
    if (form == NormalForm::nfc || form == NormalForm::nfkc) {
      characters.resize(
          utf8proc_normalize_utf32(characters.data(), std::ssize(characters),
                                   utf8proc_option_t(UTF8PROC_COMPOSE | UTF8PROC_STABLE)));
    }
    text.clear();
    for (const utf8proc_int32_t character : characters) append_character(text, character);
  };
}

Normalizer lowercase_normalizer() {
  return [](std::string& text) {
    std::string lower;
    for (std::size_t position = 0; position < text.size();) {
      const char32_t character = next_character(text, position);
      append_character(lower, utf8proc_tolower(static_cast<utf8proc_int32_t>(character)));
      // The dotted capital I is the one letter whose lower case is two characters.
      if (character == U'\u0130') append_character(lower, U'\u0307');
    }
    text = std::move(lower);
  };
}

}  // namespace heddle::llm
