#include "llm/grammar/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <tuple>

#include "io/json.h"

namespace heddle::llm::grammar {
namespace {

/// Before the point and after it, unless a bound has more. Any 64-bit integer fits.
constexpr int kNumberDigits = 20;

NodeId unbounded_number(Builder& b, bool is_integer) {
  const NodeId digit = b.byte('0', '9');
  const NodeId positive = b.sequence({b.byte('1', '9'), b.repeat(digit, 0, kNumberDigits - 1)});
  const NodeId whole = b.sequence({b.optional(b.text("-")), b.choice({b.text("0"), positive})});
  if (is_integer) return whole;
  const NodeId fraction = b.sequence({b.text("."), b.repeat(digit, 1, kNumberDigits)});
  // With two digits of exponent, no number overflows a double.
  const NodeId exponent =
      b.sequence({b.texts({"e", "e+", "e-", "E", "E+", "E-"}), b.repeat(digit, 1, 2)});
  return b.sequence({whole, b.optional(fraction), b.optional(exponent)});
}

/// The shortest spelling without an exponent that reads back as `value`.
std::string without_exponent(double value) {
  std::array<char, 400> text{};
  const auto result =
      std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::fixed);
  return {text.data(), result.ptr};
}

std::string plain_decimal(const std::string& number) {
  const io::Json value = io::Json::parse(number);
  return value.is_number_float() ? without_exponent(value.get<double>()) : number;
}

/// Numbers with a fixed count of digits on each side of the point, which compare as text.
struct Grid {
  std::size_t whole_digits = kNumberDigits;
  std::size_t fraction_digits = 0;

  std::string filled(char digit) const {
    return std::string(whole_digits + fraction_digits, digit);
  }
};

struct GridPoint {
  bool is_negative;
  std::string digits;

  bool operator<(const GridPoint& other) const {
    if (is_negative != other.is_negative) return is_negative;
    return is_negative ? digits > other.digits : digits < other.digits;
  }
};

void step_magnitude(std::string& digits, bool up) {
  std::size_t i = digits.size() - 1;
  for (; digits[i] == (up ? '9' : '0'); --i) digits[i] = up ? '0' : '9';
  digits[i] += up ? 1 : -1;
}

/// The point of the grid that is nearest to the bound and within it.
GridPoint round_inwards(const NumberBound& bound, const Grid& grid) {
  std::string text = plain_decimal(bound.number);
  bool is_exclusive = bound.is_exclusive;
  if (is_exclusive && grid.fraction_digits > 0) {
    // A reader rounds to a double, which must not then be the bound itself.
    const double inner = std::nextafter(io::Json::parse(bound.number).get<double>(),
                                        bound.is_upper ? -HUGE_VAL : HUGE_VAL);
    if (std::isfinite(inner)) text = without_exponent(inner);
    is_exclusive = !std::isfinite(inner);
  }
  GridPoint point{text.starts_with('-'), ""};
  if (point.is_negative) text.erase(0, 1);
  if (text == "0") point.is_negative = bound.is_upper;
  const std::size_t whole = std::min(text.find('.'), text.size());
  point.digits = std::string(grid.whole_digits - whole, '0') + text.erase(whole, 1);
  const std::size_t width = grid.whole_digits + grid.fraction_digits;
  const bool is_inexact = point.digits.find_first_not_of('0', width) != std::string::npos;
  point.digits.resize(width, '0');
  const bool away_from_zero = point.is_negative == bound.is_upper;
  if (is_inexact ? away_from_zero : is_exclusive) step_magnitude(point.digits, away_from_zero);
  if (point.digits == grid.filled('0')) point.is_negative = false;
  return point;
}

/// The unsigned numbers from `low` to `high`.
class Magnitudes {
 public:
  Magnitudes(Builder& builder, const Grid& grid, std::string low, std::string high)
      : builder_(builder),
        point_(grid.whole_digits),
        low_(std::move(low)),
        high_(std::move(high)) {}

  NodeId all() {
    std::vector<NodeId> choices;
    // The digits before `start` are the zeros that JSON leaves out.
    for (std::size_t start = 0; start < point_ && start <= low_.find_first_not_of('0'); ++start) {
      const bool at_high = start <= high_.find_first_not_of('0');
      choices.push_back(digit(start, true, at_high, start + 1 == point_ ? '0' : '1'));
    }
    return builder_.choice(choices);
  }

 private:
  /// `at_low` and `at_high` say that the digits so far are that bound's own.
  NodeId digit(std::size_t place, bool at_low, bool at_high, char least) {
    std::vector<NodeId> choices;
    for (char c = at_low ? std::max(least, low_[place]) : least;
         c <= (at_high ? high_[place] : '9'); ++c) {
      const NodeId next = rest(place + 1, at_low && c == low_[place], at_high && c == high_[place]);
      choices.push_back(builder_.sequence({builder_.byte(c, c), next}));
    }
    return builder_.choice(choices);
  }

  NodeId rest(std::size_t place, bool at_low, bool at_high) {
    if (place == low_.size()) return builder_.empty();
    const auto [known, is_new] = rests_.try_emplace({place, at_low, at_high});
    if (!is_new) return known->second;
    NodeId node = digit(place, at_low, at_high, '0');
    if (place == point_) node = builder_.sequence({builder_.text("."), node});
    const bool reaches_low = !at_low || low_.find_first_not_of('0', place) == std::string::npos;
    return known->second = place >= point_ && reaches_low ? builder_.optional(node) : node;
  }

  Builder& builder_;
  std::size_t point_;
  std::string low_;
  std::string high_;
  std::map<std::tuple<std::size_t, bool, bool>, NodeId> rests_;
};

}  // namespace

NodeId add_number(Builder& builder, bool is_integer, const std::vector<NumberBound>& bounds) {
  if (bounds.empty()) return unbounded_number(builder, is_integer);
  Grid grid;
  for (const NumberBound& bound : bounds) {
    const std::string text = plain_decimal(bound.number);
    const std::size_t point = std::min(text.find('.'), text.size());
    grid.whole_digits = std::max(grid.whole_digits, point + 1);
    if (is_integer) continue;
    grid.fraction_digits =
        std::max({grid.fraction_digits, text.size() - point, std::size_t{kNumberDigits}});
  }
  GridPoint low{true, grid.filled('9')};
  GridPoint high{false, grid.filled('9')};
  for (const NumberBound& bound : bounds) {
    const GridPoint point = round_inwards(bound, grid);
    if (bound.is_upper ? point < high : low < point) (bound.is_upper ? high : low) = point;
  }
  if (high < low) return builder.impossible();

  std::vector<NodeId> choices;
  if (!high.is_negative) {
    const std::string least = low.is_negative ? grid.filled('0') : low.digits;
    choices.push_back(Magnitudes(builder, grid, least, high.digits).all());
  }
  if (low.is_negative) {
    const std::string least = high.is_negative ? high.digits : grid.filled('0').substr(1) + "1";
    const NodeId magnitude = Magnitudes(builder, grid, least, low.digits).all();
    choices.push_back(builder.sequence({builder.text("-"), magnitude}));
  }
  return builder.choice(choices);
}

}  // namespace heddle::llm::grammar
