// Finding the table in a CSV file.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <heddle/data/tables.h>

#include "data/csv/records.h"

namespace heddle::data::csv {

struct Layout {
  Dialect dialect;
  /// The header's cells, or the names that were given. Some may be empty.
  std::vector<std::string> names;
  /// The header's line, or else the first row's.
  std::int64_t first_line = 1;
  /// Why that may not be the header, and what to do. A word above numbers settles this.
  std::string doubt = {};
  std::vector<Place> rows;

  Record record_at(const TextFile& file, std::size_t row) const;
};

/// Throws `ValueError` where the delimiter, the header or the last row is in doubt.
Layout find_layout(const TextFile& file, const CsvOptions& options);

}  // namespace heddle::data::csv
