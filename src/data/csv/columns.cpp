#include "data/csv/columns.h"

#include <algorithm>
#include <array>
#include <set>

#include "data/csv/cells.h"
#include "data/interruptions.h"
#include "data/values.h"
#include "io/quote.h"

namespace heddle::data::csv {
namespace {

using Forms = std::initializer_list<Form>;

/// How many cells of each form one column has.
class Tally {
 public:
  void add(Form form, std::int64_t row) {
    Entry& entry = entries_[static_cast<int>(form)];
    if (entry.count++ == 0) entry.first_row = row;
  }

  std::int64_t count(Forms forms) const {
    std::int64_t total = 0;
    for (const Form form : forms) total += entries_[static_cast<int>(form)].count;
    return total;
  }

  std::optional<std::int64_t> first_row(Forms forms) const {
    std::optional<std::int64_t> first;
    for (const Form form : forms) {
      const Entry& entry = entries_[static_cast<int>(form)];
      if (entry.count > 0) first = std::min(first.value_or(entry.first_row), entry.first_row);
    }
    return first;
  }

  /// Where at least half are numbers, the rest are taken for mistakes and not for a sign of text.
  Kind kind() const {
    const std::int64_t words = count({Form::text, Form::boolean});
    const std::int64_t reals = count({Form::exponent, Form::point, Form::comma, Form::grouped,
                                      Form::point_or_group, Form::comma_or_group});
    const std::int64_t numbers = reals + count({Form::integer, Form::code});
    if (numbers == 0 && count({Form::text, Form::not_finite}) == 0 && words > 0)
      return Kind::boolean;
    if (words > numbers || (reals == 0 && count({Form::code}) > 0)) return Kind::text;
    if (reals > 0 || count({Form::not_finite}) > 0) return Kind::real;
    return numbers > 0 ? Kind::integer : Kind::text;
  }

 private:
  struct Entry {
    std::int64_t count = 0;
    std::int64_t first_row = 0;
  };
  std::array<Entry, kForms> entries_;
};

class Survey {
 public:
  Survey(const TextFile& file, const Layout& layout, const CsvOptions& options)
      : file_(file), layout_(layout), options_(options), names_(layout.names) {}

  std::vector<Column> run() {
    tally_rows();
    std::vector<Column> columns = name_columns();
    const std::optional<char> decimal = find_decimal(columns);
    for (const Column& column : columns) {
      if (is_numeric(column)) require_numbers(column, decimal);
    }
    const auto shows_header = [](const Column& column) {
      return is_numeric(column) && classify(column.name, {}).form == Form::text;
    };
    if (!layout_.doubt.empty() && std::ranges::none_of(columns, shows_header))
      file_.refuse(layout_.first_line, "{}", layout_.doubt);
    return columns;
  }

 private:
  static bool is_numeric(const Column& column) {
    return column.kind == Kind::integer || column.kind == Kind::real;
  }

  static std::string title_remedy(const Place& place) {
    return fmt::format("if this is the header, under a title, give skip_rows={}", place.line - 1);
  }

  void require_width(const Record& record, std::int64_t row) {
    const auto named =
        std::ranges::find_if_not(names_.rbegin(), names_.rend(), &std::string::empty);
    // Rows may all end in more delimiters than the header. One that differs has lost its place.
    if (row == 0 && record.cells.size() >= static_cast<std::size_t>(names_.rend() - named))
      names_.resize(record.cells.size());
    if (record.cells.size() == names_.size()) return;
    file_.refuse(record.place.line, "the count of cells is {}, where line {} has {}; {}",
                 record.cells.size(), row == 0 ? layout_.first_line : layout_.rows[0].line,
                 names_.size(),
                 record.cells.size() < names_.size()
                     ? "give every row all of its cells, and quote any line break in one"
                     : fmt::format("quote any cell that holds {:?}", layout_.dialect.delimiter));
  }

  void tally_rows() {
    Records reader(file_, layout_.dialect, layout_.rows[0]);
    Record record;
    Interruptions interruptions;
    for (std::int64_t row = 0; row < std::ssize(layout_.rows); ++row) {
      interruptions.poll();
      reader.read(record);
      if (row == 0 || record.cells.size() != names_.size()) require_width(record, row);
      if (repeats_header(record))
        file_.refuse(record.place.line, "the names of the columns come again; remove this line");
      tallies_.resize(names_.size());
      for (std::size_t cell = 0; cell < names_.size(); ++cell) {
        const std::string& text = record.cells[cell];
        tallies_[cell].add(classify(text, options_.thousands).form, row);
        if (!names_[cell].empty() || trimmed(text).empty()) continue;
        if (cell > 0) {
          file_.refuse(record.place.line,
                       "{} is in column {}, to which line {} gives no name; name it, or quote any "
                       "cell that holds {:?}; or, {}",
                       io::quote(text), cell + 1, layout_.first_line, layout_.dialect.delimiter,
                       title_remedy(record.place));
        }
        has_index_ = true;
      }
    }
  }

  bool repeats_header(const Record& record) const {
    const auto is_name = [](std::string_view cell, const std::string& name) {
      if (cell.starts_with("\xEF\xBB\xBF")) cell.remove_prefix(3);  // Files that were joined.
      return trimmed(cell) == name;
    };
    return names_.size() > 1 && std::ranges::equal(record.cells, names_, is_name) &&
           !has_digits(classify(names_.back(), options_.thousands).form);
  }

  std::vector<Column> name_columns() {
    if (has_index_) names_[0] = "index";  // pandas and R write their rows' labels under no name.
    std::set<std::string> texts(options_.text_columns.begin(), options_.text_columns.end());
    std::vector<Column> columns;
    std::vector<std::string_view> names;
    for (std::size_t cell = 0; cell < names_.size(); ++cell) {
      if (names_[cell].empty()) continue;
      const bool is_text = texts.erase(names_[cell]) > 0;
      columns.push_back({names_[cell], cell, is_text ? Kind::text : tallies_[cell].kind()});
      names.emplace_back(names_[cell]);
    }
    if (const auto repeated = repeated_name(names))
      file_.refuse(layout_.first_line, "two columns are named {}", io::quote(*repeated));
    HEDDLE_REQUIRE(texts.empty(), "{}: text_columns has {}, but the columns are {}", file_.path(),
                   io::quote(*texts.begin()), list_names(names));
    return columns;
  }

  /// Nothing where the file does not tell. Outside files with semicolons, "1,5" is as often a list.
  std::optional<char> find_decimal(const std::vector<Column>& columns) const {
    if (options_.decimal) return options_.decimal;
    if (options_.thousands == '.') return ',';
    if (options_.thousands == ',' || layout_.dialect.delimiter != ';') return '.';
    const auto occurs = [&](Form form) {
      return std::ranges::any_of(columns, [&](const Column& column) {
        return is_numeric(column) && tallies_[column.cell].count({form}) > 0;
      });
    };
    if (occurs(Form::comma)) return ',';
    return occurs(Form::point) ? std::optional('.') : std::nullopt;
  }

  void require_numbers(const Column& column, std::optional<char> decimal) const {
    const auto forbid = [&](Forms forms, std::string_view cause) {
      const std::optional<std::int64_t> row = tallies_[column.cell].first_row(forms);
      if (!row) return;
      const Record record = layout_.record_at(file_, *row);
      file_.refuse(record.place.line, "{} in the column {} {}, or list the column in text_columns",
                   io::quote(record.cells[column.cell]), io::quote(column.name), cause);
    };
    const Forms words{Form::text, Form::boolean};
    const auto starts_with_words = [&](const Tally& own) { return own.first_row(words) == 0; };
    if (tallies_[column.cell].count(words) == 1 &&
        std::ranges::all_of(tallies_, starts_with_words)) {
      forbid(words, fmt::format("is no number, unlike the others; {}; otherwise correct it",
                                title_remedy(layout_.rows[0])));
    }
    forbid(words, "is no number, unlike the others; correct it");
    forbid({Form::grouped}, "has its digits in groups; give `thousands`");
    constexpr std::string_view kTwoReadings =
        "may have decimals or thousands; give `decimal` or `thousands`";
    if (decimal != '.') {
      forbid({Form::point}, "has a decimal point, where commas are expected; correct it");
      forbid({Form::point_or_group}, kTwoReadings);
    }
    if (decimal != ',') {
      forbid({Form::comma}, "has a comma; if that is decimal, give decimal=','");
      forbid({Form::comma_or_group}, kTwoReadings);
    }
  }

  const TextFile& file_;
  const Layout& layout_;
  const CsvOptions& options_;
  std::vector<std::string> names_;
  std::vector<Tally> tallies_;
  bool has_index_ = false;
};

}  // namespace

std::vector<Column> find_columns(const TextFile& file, const Layout& layout,
                                 const CsvOptions& options) {
  return Survey(file, layout, options).run();
}

}  // namespace heddle::data::csv
