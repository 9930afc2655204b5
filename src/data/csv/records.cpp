#include "data/csv/records.h"

#include <algorithm>

namespace heddle::data::csv {

std::int64_t Record::filled() const {
  return std::ranges::count_if(cells,
                               [](const std::string& cell) { return !trimmed(cell).empty(); });
}

bool Records::read(Record& record) {
  while (next_.offset < text_.size()) {
    if (read_any(record)) return true;
  }
  return false;
}

bool Records::read_any(Record& record) {
  record.place = next_;
  record.cells.clear();
  std::size_t spaced = 0;
  bool has_quotes = false;
  while (true) {
    std::string& cell = record.cells.emplace_back();
    const std::int64_t first_line = next_.line;
    if (dialect_.trims) skip_spaces();
    has_quotes = dialect_.quoted && is_at('"');
    has_quotes ? read_quoted(cell) : read_plain(cell);
    if (next_.offset == text_.size() || skip_line_end()) break;
    if (!is_at(dialect_.delimiter)) {
      file_.refuse(
          first_line,
          "a cell opens with a quote, and goes on after the one that closes it on line {}; "
          "double the quotes inside a cell, or {}",
          next_.line, dialect_.other_remedy);
    }
    ++next_.offset;
    spaced += is_at(' ') ? 1 : 0;
  }
  record.next_line = next_.line;
  record.is_spaced = spaced > 0 && spaced + 1 == record.cells.size();
  return (has_quotes && record.cells.size() == 1) || record.filled() > 0;
}

void Records::read_quoted(std::string& cell) {
  const std::int64_t first_line = next_.line;
  ++next_.offset;
  while (next_.offset < text_.size()) {
    if (skip_line_end()) {
      cell += '\n';
      continue;
    }
    const char c = text_[next_.offset++];
    if (c == '"' && !is_at('"')) return skip_spaces();
    if (c == '"') ++next_.offset;
    cell += c;
  }
  file_.refuse(first_line, "a quote is never closed; close it, or {}", dialect_.other_remedy);
}

void Records::read_plain(std::string& cell) {
  const std::string_view rest = text_.substr(next_.offset);
  const auto ends = [&](char c) { return c == dialect_.delimiter || c == '\n' || c == '\r'; };
  const std::string_view text(rest.begin(), std::ranges::find_if(rest, ends));
  next_.offset += text.size();
  cell = dialect_.trims ? trimmed(text) : text;
}

void Records::skip_spaces() {
  while (dialect_.delimiter != ' ' && is_at(' ')) ++next_.offset;
}

bool Records::skip_line_end() {
  if (!is_at('\n') && !is_at('\r')) return false;
  file_.take_line(next_);
  return true;
}

}  // namespace heddle::data::csv
