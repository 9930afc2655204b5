// Deciding what each column holds.
#pragma once

#include <string>
#include <vector>

#include "data/csv/layout.h"

namespace heddle::data::csv {

struct Column {
  std::string name;
  std::size_t cell;  ///< Its place in a record.
  Value::Kind kind;  ///< Boolean, integer, real or text.
};

/// Reads every row. Throws `ValueError` for one that does not fit the header, and for a cell that
/// could be misread.
std::vector<Column> find_columns(const TextFile& file, const Layout& layout,
                                 const CsvOptions& options);

}  // namespace heddle::data::csv
