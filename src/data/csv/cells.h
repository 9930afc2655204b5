// What one cell's text could be.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace heddle::data::csv {

enum class Form : std::uint8_t {
  missing,  ///< Empty, or a word such as NA.
  text,
  boolean,
  not_finite,  ///< nan, inf
  // The rest are written with digits.
  integer,
  code,            ///< Digits that an i64 would not give back: 007, or too many.
  exponent,        ///< 1e5
  point,           ///< 1.5
  comma,           ///< 1,5
  point_or_group,  ///< 1.234
  comma_or_group,  ///< 1,234
  grouped,         ///< 1,234.5 and 1 234, with a separator that was not given.
};
inline constexpr int kForms = static_cast<int>(Form::grouped) + 1;

constexpr bool has_digits(Form form) { return form >= Form::integer; }

struct Cell {
  Form form;
  /// For a number, as `from_chars` reads it; for a boolean, in lower case.
  std::string plain;
};

Cell classify(std::string_view text, std::optional<char> thousands);

/// Nothing where it is beyond an f64.
std::optional<double> real_of(const Cell& cell);
std::optional<std::int64_t> integer_of(const Cell& cell);

}  // namespace heddle::data::csv
