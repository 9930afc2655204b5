#include "llm/finetune/rows.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "data/csv/records.h"
#include "data/values.h"
#include "io/quote.h"
#include "llm/reply/format.h"

namespace heddle::llm::tuning {
namespace {

namespace csv = data::csv;

/// A table's header has one of these.
constexpr std::array<std::string_view, 5> kKeyColumns{"messages", "prompt", "completion", "text",
                                                      "input_ids"};
constexpr std::array<std::string_view, 9> kJsonColumns{
    "messages",       "tools",           "chat_template_kwargs", "input_ids", "labels",
    "attention_mask", "completion_mask", "assistant_masks",      "loss_mask"};
constexpr int kMostTitleRecords = 20;

Json parse_value(std::string_view text) {
  try {
    return io::parse_ordered_json(text);
  } catch (const ValueError& error) {
    // The parser has seen one row, so its own count of lines would mislead.
    const std::string_view cause = error.what();
    const std::size_t dash = cause.find(" - ");
    fail("the JSON is malformed: {}", dash == cause.npos ? cause : cause.substr(dash + 3));
  }
}

Json parse_object(std::string_view text) {
  Json row = parse_value(text);
  HEDDLE_REQUIRE(row.is_object(), "a row must be a JSON object, not {}", row.type_name());
  return row;
}

/// Objects, or arrays of them, one after another and each on any number of lines.
void visit_spread_json(const data::TextFile& file, const VisitRow& visit) {
  const std::string_view text = file.text();
  std::int64_t line = 1;
  std::int64_t row_line = 1;
  std::size_t row_start = 0;
  std::int64_t depth = 0;
  bool is_in_array = false;
  bool is_in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\n' || (c == '\r' && text.substr(i, 2) != "\r\n")) {
      if (is_in_string) file.refuse(line, "a string is not closed on its line");
      ++line;
    } else if (is_in_string) {
      is_in_string = c != '"';
      i += c == '\\' ? 1 : 0;
    } else if (c == '{') {
      if (depth++ == 0) std::tie(row_start, row_line) = std::pair(i, line);
    } else if (depth > 0) {
      is_in_string = c == '"';
      if (c == '}' && --depth == 0)
        visit(row_line, [&] { return parse_object(text.substr(row_start, i + 1 - row_start)); });
    } else if (c == (is_in_array ? ']' : '[')) {
      is_in_array = !is_in_array;
    } else if (c != ',' && !reply::is_blank(c)) {
      file.refuse(line, "a row must be a JSON object, and this starts with {}",
                  io::quote(text.substr(i, std::min<std::size_t>(text.find('\n', i) - i, 20))));
    }
  }
  if (depth > 0) file.refuse(row_line, "the object that starts here is never closed");
  if (is_in_array) file.refuse(line, "the file ends before its array does");
}

void visit_lines(const data::TextFile& file, const VisitRow& visit) {
  for (data::Place next; next.offset < file.text().size();) {
    const std::int64_t line = next.line;
    std::string_view text = data::trimmed(file.take_line(next));
    if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);  // Files that were joined.
    if (!text.empty()) visit(line, [&] { return parse_object(text); });
  }
}

std::vector<std::string> column_names(const csv::Record& record) {
  std::vector<std::string> names;
  for (std::string_view cell : record.cells) {
    if (cell.starts_with("\xEF\xBB\xBF")) cell.remove_prefix(3);
    names.push_back(lowered(data::trimmed(cell)));
  }
  while (!names.empty() && names.back().empty()) names.pop_back();
  return names;
}

struct Header {
  csv::Dialect dialect;
  csv::Record record;
  std::int64_t key_columns = 0;
};

/// Cells of prose hold every delimiter, so only the names that are sought can show which it is.
Header find_header(const data::TextFile& file) {
  const auto is_key = [](const std::string& name) {
    return std::ranges::count(kKeyColumns, name) > 0;
  };
  std::optional<Header> best;
  for (const char delimiter : std::string_view(",;\t|")) {
    Header found{{delimiter, /*quoted=*/true, /*trims=*/true, "use JSON Lines"}};
    csv::Records reader(file, found.dialect, {});
    try {
      // A title is one cell, or narrower than the table. After any other record, "text" is a value.
      std::size_t widest = 1;
      for (int i = 0; found.key_columns == 0 && i < kMostTitleRecords && reader.read(found.record);
           ++i) {
        const std::vector<std::string> names = column_names(found.record);
        if (widest == 1 || names.size() > widest)
          found.key_columns = std::ranges::count_if(names, is_key);
        widest = std::max(widest, names.size());
      }
    } catch (const ValueError&) {
      continue;
    }
    const auto rank = [](const Header& own) {
      return std::pair(own.record.place.line, -own.key_columns);
    };
    if (found.key_columns > 0 && (!best || rank(found) < rank(*best))) best = found;
  }
  if (!best) {
    data::Place start;
    file.refuse(1,
                "{} is neither a JSON object nor a CSV header with messages, prompt and "
                "completion, text, or input_ids",
                io::quote(file.take_line(start)));
  }
  best->dialect.trims = best->record.is_spaced;
  return *best;
}

/// A list of messages is told from text that looks like JSON by its roles.
Json cell_value(const std::string& name, const std::string& cell) {
  if (std::ranges::count(kJsonColumns, name) > 0)
    return io::reading(name, [&] { return parse_value(cell); });
  const bool may_be_messages =
      (name == "prompt" || name == "completion") && cell.starts_with("[{") &&
      cell.ends_with("}]") &&
      (cell.find("\"role\"") != cell.npos || cell.find("'role'") != cell.npos);
  return may_be_messages ? io::reading(name, [&] { return parse_value(cell); }) : Json(cell);
}

void visit_table(const data::TextFile& file, const VisitRow& visit) {
  const Header header = find_header(file);
  const std::vector<std::string> names = column_names(header.record);
  std::vector<std::string_view> given(names.begin(), names.end());
  std::erase(given, "");
  if (const auto repeated = data::repeated_name(given))
    file.refuse(header.record.place.line, "two columns are named {}", io::quote(*repeated));

  csv::Records reader(file, header.dialect, header.record.place);
  csv::Record record;
  const auto parse = [&] {
    const auto is_filled = [](const std::string& cell) { return !data::trimmed(cell).empty(); };
    const std::vector<std::string>& cells = record.cells;
    HEDDLE_REQUIRE(cells.size() >= names.size() &&
                       std::none_of(cells.begin() + std::ssize(names), cells.end(), is_filled),
                   "the count of cells is {}, and the header's is {}; quote any cell that holds "
                   "{:?} or a line break",
                   cells.size(), names.size(), header.dialect.delimiter);
    HEDDLE_REQUIRE(column_names(record) != names,
                   "the names of the columns come again; remove this line");
    Json row = Json::object();
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (is_filled(cells[i])) row[names[i]] = cell_value(names[i], cells[i]);
    }
    return row;
  };
  for (reader.read(record); reader.read(record);) visit(record.place.line, parse);
}

}  // namespace

void for_each_row(const data::TextFile& file, const VisitRow& visit) {
  const std::string_view text = reply::trim(file.text());
  if (text.empty()) return;
  const std::string_view first_line = reply::trim(text.substr(0, text.find_first_of("\r\n")));
  const std::string path = lowered(file.path());
  if (path.ends_with(".csv") || path.ends_with(".tsv")) return visit_table(file, visit);
  if (text.starts_with('[') || first_line == "{") return visit_spread_json(file, visit);
  if (text.starts_with('{') || path.ends_with(".jsonl")) return visit_lines(file, visit);
  visit_table(file, visit);
}

}  // namespace heddle::llm::tuning
