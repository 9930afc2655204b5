// Cutting CSV text into records and cells.
#pragma once

#include <string>
#include <vector>

#include "data/text_file.h"

namespace heddle::data::csv {

struct Dialect {
  char delimiter = ',';
  bool quoted = true;
  /// Whether the spaces around a cell are only layout, as in "a, b, c".
  bool trims = false;
  /// What an error advises for a stray quote, besides mending it.
  const char* other_remedy = "turn `quoted` off";
};

struct Record {
  Place place;
  /// Without their quotes. Each line in one ends in LF.
  std::vector<std::string> cells;
  /// Whether it has delimiters, and a space after each.
  bool is_spaced = false;
  /// The number of the line under it.
  std::int64_t next_line = 0;

  /// How many cells hold more than spaces.
  std::int64_t filled() const;
};

class Records {
 public:
  Records(const TextFile& file, Dialect dialect, Place start)
      : file_(file), text_(file.text()), dialect_(dialect), next_(start) {}

  /// Passes over blank lines and rows of empty cells; a lone `""` is a record. False at the end.
  /// Throws `ValueError` for a misplaced quote.
  bool read(Record& record);

 private:
  /// False for a blank one.
  bool read_any(Record& record);
  void read_quoted(std::string& cell);
  void read_plain(std::string& cell);
  void skip_spaces();
  bool skip_line_end();
  bool is_at(char c) const { return next_.offset < text_.size() && text_[next_.offset] == c; }

  const TextFile& file_;
  std::string_view text_;
  Dialect dialect_;
  Place next_;
};

}  // namespace heddle::data::csv
