#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "llm/tokenizer/stages.h"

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

std::string in_normal_form(std::string_view text, NormalForm form) {
  Characters characters = decompose(text, form == NormalForm::nfkc || form == NormalForm::nfkd);
  if (form == NormalForm::nfc || form == NormalForm::nfkc) {
    characters.resize(
        utf8proc_normalize_utf32(characters.data(), std::ssize(characters),
                                 utf8proc_option_t(UTF8PROC_COMPOSE | UTF8PROC_STABLE)));
  }
  std::string result;
  for (const utf8proc_int32_t character : characters) append_character(result, character);
  return result;
}

utf8proc_category_t category_of(char32_t c) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(c));
}

bool is_among(char32_t c, std::initializer_list<std::pair<char32_t, char32_t>> ranges) {
  return std::ranges::any_of(ranges,
                             [c](auto range) { return c >= range.first && c <= range.second; });
}

template <class Write>
Normalizer characterwise(Write write) {
  return [write](Passage& passage) { passage.map_characters(write); };
}

}  // namespace

Normalizer unicode_normalizer(NormalForm form) {
  return [form](Passage& passage) {
    if (std::ranges::all_of(passage.text, [](unsigned char c) { return c < 0x80; })) return;
    const std::size_t lead = in_normal_form(passage.text.substr(0, passage.lead), form).size();
    std::string text = in_normal_form(passage.text, form);
    // The lead's last character may have joined the next.
    std::size_t end = 0;
    while (end < std::min(lead, text.size())) next_character(text, end);
    passage = {std::move(text), end};
  };
}

Normalizer lowercase_normalizer() {
  return characterwise([](char32_t c, std::string& out) {
    append_character(out, utf8proc_tolower(static_cast<utf8proc_int32_t>(c)));
    // The dotted capital I is the one letter whose lower case is two characters.
    if (c == U'\u0130') append_character(out, U'\u0307');
  });
}

Normalizer accent_normalizer(bool only_non_spacing) {
  const auto last = only_non_spacing ? UTF8PROC_CATEGORY_MN : UTF8PROC_CATEGORY_ME;
  return characterwise([last](char32_t c, std::string& out) {
    if (category_of(c) < UTF8PROC_CATEGORY_MN || category_of(c) > last) append_character(out, c);
  });
}

Normalizer control_normalizer() {
  return characterwise([](char32_t c, std::string& out) {
    const bool is_control = category_of(c) >= UTF8PROC_CATEGORY_CC || c == 0xFFFD;
    if (is_control && c != '\t' && c != '\n' && c != '\r') return;
    append_character(out, is_whitespace(c) ? ' ' : c);
  });
}

Normalizer ideograph_normalizer() {
  return characterwise([](char32_t c, std::string& out) {
    const bool is_ideograph = is_among(c, {{0x3400, 0x4DBF},
                                           {0x4E00, 0x9FFF},
                                           {0xF900, 0xFAFF},
                                           {0x20000, 0x2A6DF},
                                           {0x2A700, 0x2B81F},
                                           {0x2B920, 0x2CEAF},
                                           {0x2F800, 0x2FA1F}});
    if (is_ideograph) out += ' ';
    append_character(out, c);
    if (is_ideograph) out += ' ';
  });
}

Normalizer nmt_normalizer() {
  return characterwise([](char32_t c, std::string& out) {
    if (is_among(
            c,
            {{0x01, 0x08}, {0x0B, 0x0B}, {0x0E, 0x1F}, {0x7F, 0x7F}, {0x8F, 0x8F}, {0x9F, 0x9F}})) {
      return;
    }
    const bool is_space = is_among(c, {{0x09, 0x0D},
                                       {0x1680, 0x1680},
                                       {0x200B, 0x200F},
                                       {0x2028, 0x2029},
                                       {0x2581, 0x2581},
                                       {0xFEFF, 0xFEFF},
                                       {0xFFFD, 0xFFFD}});
    append_character(out, is_space ? ' ' : c);
  });
}

Normalizer strip_normalizer(bool left, bool right) {
  return [=](Passage& passage) {
    std::string_view rest = passage.text;
    if (left) rest = strip_start(rest, is_whitespace);
    if (right) rest = strip_end(rest, is_whitespace);
    passage = passage.slice(rest);
  };
}

Normalizer prepend_normalizer(std::string prefix) {
  return [prefix = std::move(prefix)](Passage& passage) {
    if (!passage.text.empty()) passage.prepend(prefix);
  };
}

Normalizer replace_normalizer(Regex pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](Passage& passage) {
    const std::string_view text = passage.text;
    Passage replaced;
    std::size_t copied = 0;
    const auto copy_to = [&](std::size_t end) {
      if (passage.lead > copied)
        replaced.lead = replaced.text.size() + std::min(passage.lead, end) - copied;
      replaced.text += text.substr(copied, end - copied);
    };
    for (const std::string_view match : pattern.find_all(text)) {
      copy_to(match.begin() - text.begin());
      copied = match.end() - text.begin();
      replaced.text += content;
      check_growth(text.size(), replaced.text.size());
      // A replacement stands where its match's last character did.
      if (passage.lead > 0 && copied <= passage.lead) replaced.lead = replaced.text.size();
    }
    copy_to(text.size());
    passage = std::move(replaced);
  };
}

}  // namespace heddle::llm
