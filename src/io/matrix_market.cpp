#include <heddle/io/matrix_market.h>
#include <heddle/tensor.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>

#include "base/fail.h"
#include "base/files.h"
#include "base/one_of.h"
#include "base/text.h"
#include "io/quote.h"

namespace heddle::io {
namespace {

constexpr std::int64_t kMostMatrixSize = (1 << 30) - 1;

enum class Field : std::uint8_t { real, complex, integer, unsigned_integer, pattern };
enum class Symmetry : std::uint8_t { general, symmetric, skew, hermitian };

/// A file's lines, and the words of the latest.
class MatrixText {
 public:
  MatrixText(const std::string& path, std::string_view text) : path_(path), rest_(text) {
    if (rest_.starts_with("\x1f\x8b")) refuse("the file is compressed; gunzip it first");
    if (rest_.starts_with("\xff\xfe") || rest_.starts_with("\xfe\xff"))
      refuse("the file is UTF-16; save it as UTF-8");
    if (rest_.starts_with("\xef\xbb\xbf")) rest_.remove_prefix(3);
  }

  /// Passes over blank lines, and unless `comments` over those. False at the end.
  bool next_line(bool comments = false) {
    while (!rest_.empty()) {
      const std::size_t end = std::min(rest_.find_first_of("\r\n"), rest_.size());
      line_ = rest_.substr(0, end);
      rest_.remove_prefix(
          std::min(rest_.size(), end + (rest_.substr(end).starts_with("\r\n") ? 2 : 1)));
      ++number_;
      if (has_word() && (comments || line_[0] != '%')) return true;
    }
    return false;
  }

  bool has_word() {
    line_.remove_prefix(std::min(line_.find_first_not_of(" \t"), line_.size()));
    return !line_.empty();
  }

  std::string_view word(std::string_view what) {
    if (!has_word()) refuse(fmt::format("{} is missing", what));
    const std::string_view text = line_.substr(0, line_.find_first_of(" \t"));
    line_.remove_prefix(text.size());
    return text;
  }

  /// Which of the names the next word is, in any case.
  int choice(std::string_view what, std::initializer_list<std::string_view> names) {
    const std::string_view given = word(what);
    const auto* found = std::ranges::find_if(
        names, [&](std::string_view name) { return lowered(name) == lowered(given); });
    if (found == names.end())
      refuse(fmt::format("{} is {}, and must be {}", what, quote(given), one_of(names)));
    return static_cast<int>(found - names.begin());
  }

  template <class Number>
  Number number(std::string_view what) {
    const std::string_view given = word(what);
    std::string text(given.substr(given.starts_with('+') && !given.starts_with("+-") ? 1 : 0));
    // Fortran writes the exponent of a double with a D.
    std::ranges::replace_if(text, [](char c) { return c == 'd' || c == 'D'; }, 'e');
    Number value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) {
      refuse(fmt::format("{} is {}, which is {}", what, quote(given),
                         error == std::errc::result_out_of_range ? "out of range"
                         : std::is_integral_v<Number>            ? "not a whole number"
                                                                 : "not a number"));
    }
    return value;
  }

  std::int64_t number_in(std::string_view what, std::int64_t least, std::int64_t most) {
    const auto value = number<std::int64_t>(what);
    if (value < least || value > most)
      refuse(fmt::format("{} is {}, and must be from {} to {}", what, value, least, most));
    return value;
  }

  void end_line() {
    if (has_word() && line_[0] != '%')
      refuse(fmt::format("{} is one word too many", quote(word(""))));
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail("read_matrix_market: {}, line {}: {}", path_, std::max<std::int64_t>(number_, 1), cause);
  }

 private:
  const std::string& path_;
  std::string_view rest_;
  std::string_view line_;
  std::int64_t number_ = 0;
};

class MatrixReader {
 public:
  explicit MatrixReader(MatrixText text) : text_(text) {
    text_.next_line(/*comments=*/true);
    text_.choice("the banner", {"%%MatrixMarket", "%MatrixMarket"});
    is_vector_ = text_.choice("the object", {"matrix", "vector"}) == 1;
    is_array_ = text_.choice("the format", {"coordinate", "array"}) == 1;
    field_ =
        static_cast<Field>(text_.choice("the field", {"real", "complex", "integer",
                                                      "unsigned-integer", "pattern", "double"}) %
                           5);
    symmetry_ = static_cast<Symmetry>(
        text_.choice("the symmetry", {"general", "symmetric", "skew-symmetric", "hermitian"}));
    text_.end_line();
    if (field_ == Field::pattern && is_array_) text_.refuse("an array cannot be a pattern");
    if (field_ == Field::unsigned_integer && symmetry_ == Symmetry::skew)
      text_.refuse("unsigned integers cannot be skew-symmetric");

    text_.next_line();
    shape_ = {text_.number_in("the number of rows", 0, kMostMatrixSize), 1};
    if (!is_vector_) shape_[1] = text_.number_in("the number of columns", 0, kMostMatrixSize);
    if (symmetry_ != Symmetry::general && shape_[0] != shape_[1])
      text_.refuse("only a square matrix has a symmetry");
    const std::int64_t triangle =
        shape_[0] * (shape_[0] + (symmetry_ == Symmetry::skew ? -1 : 1)) / 2;
    count_ = !is_array_ ? text_.number_in("the number of entries", 0, kMostMatrixSize)
             : symmetry_ == Symmetry::general ? element_count(shape_)
                                              : triangle;
    text_.end_line();
  }

  SparseTensor read(const TensorOptions& options) {
    // An array goes down its columns, from the diagonal if it has a symmetry.
    const auto top = [&](std::int64_t column) {
      return symmetry_ == Symmetry::general ? 0 : symmetry_ == Symmetry::skew ? column + 1 : column;
    };
    std::int64_t column = 0;
    std::int64_t row = top(0);
    for (std::int64_t i = 0; i < count_; ++i) {
      if (!text_.next_line())
        text_.refuse(fmt::format("the file ends after {} of its {} entries", i, count_));
      if (!is_array_) row = text_.number_in("the row", 1, shape_[0]) - 1;
      if (!is_array_ && !is_vector_) column = text_.number_in("the column", 1, shape_[1]) - 1;
      read_entry(row, column);
      if (is_array_ && ++row == shape_[0]) row = top(++column);
    }
    if (text_.next_line())
      text_.refuse(
          fmt::format("there are more than the {} entries that the file declares", count_));

    constexpr std::array kDTypes{DType::f64, DType::complex128, DType::i64, DType::u64, DType::f64};
    const DType stored = kDTypes.at(static_cast<int>(field_));
    HEDDLE_REQUIRE(!is_complex(stored) || is_complex(options.dtype.value_or(stored)),
                   "read_matrix_market: the file has complex numbers, which {} cannot hold",
                   *options.dtype);
    const auto count = static_cast<std::int64_t>(places_.size() / 2);
    const Tensor given = from_host(words_.data(), stored, {count});
    const Tensor values = given.to(options.dtype.value_or(stored));
    HEDDLE_REQUIRE(is_floating(real_dtype(values.dtype())) || values.is_same(given) ||
                       equal(values.to(stored), given),
                   "read_matrix_market: {} does not hold all of the file's values", values.dtype());
    return {
        shape_,
        {sparse::Format::coo},
        {},
        from_host(places_.data(), DType::i32, {count, 2}, {.device = options.device}).t(),
        values.to(options.device.value_or(values.device())).requires_grad_(options.requires_grad)};
  }

 private:
  /// A value's one or two words.
  using Value = std::array<std::uint64_t, 2>;

  void read_entry(std::int64_t row, std::int64_t column) {
    const auto real = [&](std::string_view what) {
      return std::bit_cast<std::uint64_t>(text_.number<double>(what));
    };
    Value value{field_ == Field::pattern ? std::bit_cast<std::uint64_t>(1.0)
                : field_ == Field::integer
                    ? static_cast<std::uint64_t>(text_.number<std::int64_t>("the value"))
                : field_ == Field::unsigned_integer ? text_.number<std::uint64_t>("the value")
                                                    : real("the value")};
    if (field_ == Field::complex) value[1] = real("the imaginary part");
    text_.end_line();
    if (is_array_ && value == Value{}) return;
    add(row, column, value);
    if (symmetry_ == Symmetry::general || row == column) return;
    constexpr std::uint64_t kSign = std::uint64_t{1} << 63;
    if (symmetry_ == Symmetry::skew)
      value[0] = field_ == Field::integer ? 0 - value[0] : value[0] ^ kSign;
    if (symmetry_ != Symmetry::symmetric) value[1] ^= kSign;
    add(column, row, value);
  }

  void add(std::int64_t down, std::int64_t across, const Value& value) {
    places_.insert(places_.end(),
                   {static_cast<std::int32_t>(down), static_cast<std::int32_t>(across)});
    words_.insert(words_.end(), value.begin(), value.begin() + (field_ == Field::complex ? 2 : 1));
  }

  MatrixText text_;
  bool is_vector_;
  bool is_array_;
  Field field_;
  Symmetry symmetry_;
  Shape shape_;
  std::int64_t count_;
  std::vector<std::int32_t> places_;
  std::vector<std::uint64_t> words_;
};

template <class Number>
std::string matrix_lines(std::string_view field, const SparseTensor& list, const Tensor& values) {
  const std::int64_t count = list.values().size(0);
  const auto places = list.indices().to_vector<std::int64_t>();
  const auto numbers = values.to_vector<Number>();
  const std::size_t parts = values.dim();
  std::string text = fmt::format("%%MatrixMarket matrix coordinate {} general\n{} {}\n", field,
                                 fmt::join(list.shape(), " "), count);
  for (std::int64_t i = 0; i < count; ++i)
    fmt::format_to(std::back_inserter(text), "{} {} {}\n", places[i], places[count + i],
                   fmt::join(std::span(numbers).subspan(i * parts, parts), " "));
  return text;
}

}  // namespace

SparseTensor read_matrix_market(const std::string& path, const TensorOptions& options) {
  const std::string text = read_file(path);
  return MatrixReader({path, text}).read(options);
}

void write_matrix_market(const std::string& path, const SparseTensor& matrix) {
  const std::string file = file_to_replace("write_matrix_market", path);
  const SparseTensor list =
      matrix.with_values(matrix.values().detach()).to({sparse::Format::coo, 1});
  const DType dtype = list.dtype();
  write_file_atomically(
      file, is_complex(dtype) ? matrix_lines<double>("complex", list, view_as_real(list.values()))
            : is_floating(dtype) ? matrix_lines<double>("real", list, list.values())
            : dtype == DType::u64
                ? matrix_lines<std::uint64_t>("unsigned-integer", list, list.values())
                : matrix_lines<std::int64_t>("integer", list, list.values()));
}

}  // namespace heddle::io
