#include "data/csv/cells.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/text.h"
#include "data/text_file.h"

namespace heddle::data::csv {
namespace {

constexpr std::array<std::string_view, 7> kMissingWords{"",     "na",   "n/a", "#n/a",
                                                        "null", "none", "\\n"};
constexpr std::array<std::string_view, 3> kNotFiniteWords{"nan", "inf", "infinity"};
// Longer than the numbers that people and programs write, and too short to overflow an f64.
constexpr std::size_t kMostNumberBytes = 300;

/// The minus sign, and the spaces and the apostrophe that locales put between thousands.
std::string with_ascii_signs(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, char>, 5> kSigns{
      {{"\u2212", '-'}, {"\u00A0", ' '}, {"\u202F", ' '}, {"\u2009", ' '}, {"\u2019", '\''}}};
  std::string ascii;
  while (!text.empty()) {
    const auto starts = [&](const auto& sign) { return text.starts_with(sign.first); };
    const bool is_ascii = static_cast<unsigned char>(text[0]) < 0x80;
    const auto* sign = is_ascii ? kSigns.end() : std::ranges::find_if(kSigns, starts);
    ascii += sign == kSigns.end() ? text[0] : sign->second;
    text.remove_prefix(sign == kSigns.end() ? 1 : sign->first.size());
  }
  return ascii;
}

std::size_t count_digits(std::string_view text) {
  return std::ranges::find_if(text, [](char c) { return c < '0' || c > '9'; }) - text.begin();
}

/// Removes them from the front.
std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, count_digits(text));
  text.remove_prefix(digits.size());
  return digits;
}

bool take_one_of(std::string_view& text, std::string_view characters) {
  const bool found = !text.empty() && characters.find(text[0]) != std::string_view::npos;
  text.remove_prefix(found ? 1 : 0);
  return found;
}

/// The length of the "12,345,678" at its start; 0 where there is none.
std::size_t grouped_length(std::string_view text, char separator) {
  const std::size_t first = count_digits(text);
  if (first == 0 || first > 3 || text[0] == '0') return 0;
  std::size_t end = first;
  while (end < text.size() && text[end] == separator && count_digits(text.substr(end + 1)) == 3)
    end += 4;
  return end > first ? end : 0;
}

/// Of text with no sign, as a number with no groups.
Form ungrouped_form(std::string_view text) {
  std::string_view rest = text;
  const std::string_view whole = take_digits(rest);
  const bool has_comma = rest.starts_with(',');
  const bool has_fraction = take_one_of(rest, ".,");
  if (take_digits(rest).empty() && whole.empty()) return Form::text;
  const bool has_exponent = take_one_of(rest, "e");
  if (has_exponent) take_one_of(rest, "+-");
  if ((has_exponent && take_digits(rest).empty()) || !rest.empty()) return Form::text;
  if (!has_fraction && has_exponent) return Form::exponent;
  if (!has_fraction) return whole.size() > 1 && whole[0] == '0' ? Form::code : Form::integer;
  if (grouped_length(text, has_comma ? ',' : '.') == text.size())
    return has_comma ? Form::comma_or_group : Form::point_or_group;
  return has_comma ? Form::comma : Form::point;
}

/// Nothing unless it is a number with groups, and with no other use of the separator.
std::optional<std::string> without_groups(std::string_view text, char separator) {
  const std::size_t length = grouped_length(text, separator);
  if (length == 0 || text.find(separator, length) != std::string_view::npos) return {};
  std::string joined(text);
  std::erase(joined, separator);
  return ungrouped_form(joined) == Form::text ? std::nullopt : std::optional(joined);
}

template <class T>
std::optional<T> parse_plain(const std::string& text) {
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number)
                                                                  : std::nullopt;
}

}  // namespace

Cell classify(std::string_view text, std::optional<char> thousands) {
  text = trimmed(text);
  if (text.size() > kMostNumberBytes) return {Form::text};
  const std::string lower = lowered(with_ascii_signs(text));
  std::string_view rest = trimmed(lower);
  if (std::ranges::count(kMissingWords, rest) > 0) return {Form::missing};
  if (rest == "true" || rest == "false") return {Form::boolean, std::string(rest)};

  const bool is_negative = rest.starts_with('-');
  take_one_of(rest, "+-");
  const std::optional<std::string> joined =
      thousands ? without_groups(rest, *thousands) : std::nullopt;
  if (joined) rest = *joined;
  const bool is_word = std::ranges::count(kNotFiniteWords, rest) > 0;
  Cell cell{is_word ? Form::not_finite : ungrouped_form(rest)};
  if (cell.form == Form::text) {
    const auto groups = [&](char separator) { return without_groups(rest, separator).has_value(); };
    return {std::ranges::any_of(std::string_view(",. '"), groups) ? Form::grouped : Form::text};
  }
  cell.plain.assign(is_negative ? 1 : 0, '-').append(rest);
  std::ranges::replace(cell.plain, ',', '.');
  if (cell.form == Form::integer && !integer_of(cell)) cell.form = Form::code;
  if (cell.form >= Form::exponent && !real_of(cell)) cell.form = Form::text;
  return cell;
}

std::optional<double> real_of(const Cell& cell) { return parse_plain<double>(cell.plain); }
std::optional<std::int64_t> integer_of(const Cell& cell) {
  return parse_plain<std::int64_t>(cell.plain);
}

}  // namespace heddle::data::csv
