#include "data/csv/layout.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "base/text.h"
#include "data/csv/cells.h"
#include "data/csv/footer.h"
#include "data/interruptions.h"
#include "io/quote.h"

namespace heddle::data::csv {
namespace {

constexpr std::size_t kRecordsToJudgeBy = 100;
constexpr std::array<std::string_view, 24> kUsualNames{
    "answer",   "caption",  "category",    "completion", "content", "description", "file", "id",
    "image",    "input",    "instruction", "label",      "name",    "output",      "path", "prompt",
    "question", "response", "review",      "sentence",   "source",  "target",      "text", "title"};

/// The first records, as one delimiter cuts them.
struct Opening {
  Opening(const TextFile& file, Dialect dialect, Place start) : delimiter(dialect.delimiter) {
    Records reader(file, dialect, start);
    try {
      for (Record record; records.size() < kRecordsToJudgeBy && reader.read(record);)
        records.push_back(record);
    } catch (const ValueError&) {  // NOLINT(bugprone-empty-catch): the full reading reports it.
    }
    std::map<std::size_t, std::size_t> counts;
    for (const Record& record : records) {
      if (record.cells.size() == 1 || ++counts[record.cells.size()] < agreeing) continue;
      width = record.cells.size();
      agreeing = counts[width];
    }
  }

  char delimiter;
  std::vector<Record> records;
  /// The commonest number of cells above one, and how many records have it.
  std::size_t width = 1;
  std::size_t agreeing = 0;
};

/// Whether a cell is a number, a boolean or a word such as NA.
bool has_values(const Record& record) {
  return std::ranges::any_of(record.cells, [](const std::string& cell) {
    return !trimmed(cell).empty() && classify(cell, {}).form != Form::text;
  });
}

/// From Excel's first line "sep=;", which `start` then moves past.
std::optional<char> declared_delimiter(const TextFile& file, Place& start) {
  Place next = start;
  std::string_view line = file.take_line(next);
  if (line.size() > 1 && line.starts_with('"') && line.ends_with('"'))
    line = line.substr(1, line.size() - 2);
  if (line.size() < 5 || lowered(line.substr(0, 4)) != "sep=" ||
      line.find_first_not_of(line[4], 4) != std::string_view::npos)
    return {};
  start = next;
  return line[4];
}

char find_delimiter(const TextFile& file, const CsvOptions& options, Place start) {
  const bool may_have_title = !options.skip_rows && options.columns.empty();
  std::vector<Opening> openings;
  for (const char delimiter : std::string_view(",;\t|")) {
    Opening opening(file, {delimiter, options.quoted.value_or(true), /*trims=*/true}, start);
    if (opening.agreeing == 0) continue;
    const bool cuts_most = 2 * opening.agreeing > opening.records.size();
    const bool may_be_decimal = delimiter == options.decimal && opening.records.size() > 1 &&
                                has_values(opening.records[1]);
    if (opening.records[0].cells.size() > 1 || (may_have_title && cuts_most && !may_be_decimal))
      openings.push_back(std::move(opening));
  }
  // One column, whose commas are decimal if the user says so.
  if (openings.empty()) return options.decimal == ',' ? ';' : ',';
  std::ranges::stable_sort(openings, std::greater(), &Opening::agreeing);
  if (openings.size() > 1 && openings[0].agreeing == openings[1].agreeing) {
    file.refuse(openings[0].records[0].place.line,
                "both {:?} and {:?} could separate the columns; give the delimiter",
                openings[0].delimiter, openings[1].delimiter);
  }
  return openings[0].delimiter;
}

/// How many of the first records are a title or comments.
std::size_t count_title_records(const Opening& opening) {
  const auto is_title = [&](const Record& record) {
    const bool fits = record.cells.size() == opening.width;
    const bool heads_an_index = fits && opening.width == 2 && record.cells[0].empty();
    // A comment that fits is a header, as NumPy writes one, if values follow it.
    const bool is_above_names = &record != &opening.records.back() && !has_values(*(&record + 1));
    return (record.filled() <= 1 && !heads_an_index) ||
           (fits ? record.cells[0].starts_with("# ") && record.is_spaced && is_above_names
                 : record.cells[0].starts_with('#'));
  };
  const auto header = std::ranges::find_if_not(opening.records, is_title);
  const std::size_t count = header - opening.records.begin();
  // One column has no title, though a few of its rows may have too many cells.
  return header == opening.records.end() || 2 * opening.agreeing < opening.records.size() - count
             ? 0
             : count;
}

/// Whether the first record is set off from the others as a title is, or the second reads as names.
bool may_be_title(std::span<const Record> records) {
  if (records.size() < 3) return false;
  const auto has_gap = [&](std::size_t above) {
    return records[above + 1].place.line > records[above].next_line;
  };
  const auto has_usual_names = [](const Record& record) {
    return std::ranges::all_of(record.cells, [](const std::string& cell) {
      return std::ranges::count(kUsualNames, lowered(cell)) > 0;
    });
  };
  if (has_usual_names(records[0])) return false;
  return has_usual_names(records[1]) || (has_gap(0) && !has_gap(1)) ||
         (records[0].is_spaced && !records[1].is_spaced) || records[0].cells[0].starts_with("# ");
}

std::string either_line(std::int64_t upper, std::int64_t lower) {
  return fmt::format(
      "line {} may be a title; if it is, give skip_rows={}, and if it is the header, skip_rows={}",
      upper, lower - 1, upper - 1);
}

/// `Layout::doubt`, for the record that follows `title` others.
std::string doubt_header(const Opening& opening, std::size_t title) {
  const std::span records = std::span(opening.records).subspan(title);
  const std::int64_t line = records[0].place.line;
  if (title > 0) {
    const Record& above = opening.records[title - 1];
    const bool is_comment = above.cells[0].starts_with('#');
    if (is_comment && above.filled() == std::ssize(records[0].cells))
      return either_line(above.place.line, line);
    if (above.next_line == line && !is_comment) {
      return fmt::format(
          "this has more cells than the line above; if it is the header, under a title, give "
          "skip_rows={}, and otherwise give the delimiter or quote the cells",
          line - 1);
    }
  }
  return may_be_title(records) ? either_line(line, records[1].place.line) : "";
}

/// A word such as NA may be a name, so it only raises a doubt.
void check_names(const TextFile& file, const Record& header, const CsvOptions& options,
                 std::string& doubt) {
  for (const std::string& name : header.cells) {
    const Form form = classify(name, options.thousands).form;
    if (form == Form::text || trimmed(name).empty()) continue;
    doubt = fmt::format(
        "{} is a {}, so this does not look like a header; if there is none, give the columns; if "
        "commas are decimal, decimal=','; and if it is one, skip_rows={}",
        io::quote(name), has_digits(form) ? "number" : "value", header.place.line - 1);
    if (has_digits(form)) file.refuse(header.place.line, "{}", doubt);
  }
}

bool has_line_break(const std::string& cell) { return cell.find('\n') != std::string::npos; }

/// Programs that write tabs or bars often quote nothing, so a quote in the text can join rows.
void require_no_stray_quote(const TextFile& file, const Layout& layout, const Record& joined) {
  Dialect plain = layout.dialect;
  plain.quoted = false;
  Records reader(file, plain, layout.rows[0]);
  Interruptions interruptions;
  for (Record record; reader.read(record); interruptions.poll()) {
    if (record.cells.size() != joined.cells.size()) return;
  }
  file.refuse(joined.place.line,
              "a quote joins the next line to this one, though every line is a whole row; turn "
              "`quoted` off if it is part of the text, or on if a cell has a line break");
}

}  // namespace

Record Layout::record_at(const TextFile& file, std::size_t row) const {
  Record record;
  record.cells.reserve(names.size());
  Records(file, dialect, rows[row]).read(record);
  return record;
}

Layout find_layout(const TextFile& file, const CsvOptions& options) {
  Place start;
  const std::optional<char> declared = declared_delimiter(file, start);
  while (start.line <= options.skip_rows.value_or(0) && start.offset < file.text().size())
    file.take_line(start);
  const char delimiter = options.delimiter ? *options.delimiter
                         : declared        ? *declared
                                           : find_delimiter(file, options, start);

  const bool quoted = options.quoted.value_or(true);
  Layout layout{.dialect = {delimiter, quoted}, .names = options.columns};
  const bool seeks_header = options.columns.empty() && !options.skip_rows;
  const Opening opening(file, {delimiter, quoted, /*trims=*/true}, start);
  if (!opening.records.empty()) {
    const std::size_t title = seeks_header ? count_title_records(opening) : 0;
    const Record& first = opening.records[title];
    start = first.place;
    layout.dialect.trims = first.is_spaced;
    if (seeks_header) layout.doubt = doubt_header(opening, title);
  }
  layout.first_line = start.line;

  Records reader(file, layout.dialect, start);
  Record record;
  if (options.columns.empty()) {
    HEDDLE_REQUIRE(reader.read(record), "{}: the file has no header and no rows", file.path());
    if (seeks_header) check_names(file, record, options, layout.doubt);
    for (const std::string& name : record.cells) layout.names.emplace_back(trimmed(name));
  }
  std::optional<Record> joined;
  for (Interruptions interruptions; reader.read(record); interruptions.poll()) {
    layout.rows.push_back(record.place);
    if (!joined && std::ranges::any_of(record.cells, has_line_break)) joined = record;
  }
  if (joined && !options.quoted && delimiter != ',' && delimiter != ';')
    require_no_stray_quote(file, layout, *joined);
  if (!options.skip_footer) require_no_footer(file, layout);
  const std::int64_t kept = std::ssize(layout.rows) - options.skip_footer.value_or(0);
  if (kept <= 0) file.refuse(layout.first_line, "the table that starts here has no rows");
  layout.rows.resize(kept);
  return layout;
}

}  // namespace heddle::data::csv
