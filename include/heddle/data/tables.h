// Datasets of the rows of a file. Each checks the whole file as it opens, and throws `IoError`, or
// `ValueError` with the line and the cause. A text file of more than 64 MiB is mapped, and must not
// be overwritten while it is in use.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <heddle/data/dataset.h>

namespace heddle::data {

/// JSON Lines: a record for each line that is not blank. Where a field has a real number on any
/// line, alone or in lists, its integers are reals too. An integer past i64 is text.
class JsonlDataset : public Dataset {
 public:
  explicit JsonlDataset(const std::string& path);
};

/// What is left out is worked out from the file, and where that is in doubt, asked for by an error.
struct CsvOptions {
  /// Otherwise that of a first line such as "sep=;", or a comma, a semicolon, a tab or a bar.
  std::optional<char> delimiter = {};
  /// A point or a comma. Only a file with semicolons is taken to have decimal commas unasked.
  std::optional<char> decimal = {};
  /// What stands between groups of three digits.
  std::optional<char> thousands = {};
  /// How many lines come before the header, or before the first row where there is none.
  std::optional<std::int64_t> skip_rows = {};
  /// How many rows at the end, such as totals, are no samples.
  std::optional<std::int64_t> skip_footer = {};
  /// The columns' names, for a file that has no header.
  std::vector<std::string> columns = {};
  /// Columns that stay text, whatever they hold.
  std::vector<std::string> text_columns = {};
  /// Whether cells may be in double quotes. False where `"` is a character like any other.
  std::optional<bool> quoted = {};
  /// Such as "cp1252". Otherwise UTF-8, or what a byte order mark says.
  std::string encoding = {};
};

/// A record for each row, with a field for each column. A whole column is integers, reals, booleans
/// or text; in the first three a missing value is null.
class CsvDataset : public Dataset {
 public:
  explicit CsvDataset(const std::string& path, const CsvOptions& options = {});
};

/// Give a table or a query; or neither, where the database has only one table.
struct SqliteOptions {
  /// The name of a table or a view.
  std::string table = {};
  /// One statement that only reads. Its order is the dataset's, so give it an ORDER BY.
  std::string query = {};
  /// For each `?` of the query: null, a number or text.
  std::vector<Value> parameters = {};
};

/// A record for each row, in which a blob is a tensor of u8. Where a column has any real number,
/// its integers are reals too. The rows are copied to a temporary file as it opens, so the database
/// is only read, is then left alone, and may change.
class SqliteDataset : public Dataset {
 public:
  explicit SqliteDataset(const std::string& path, const SqliteOptions& options = {});
};

}  // namespace heddle::data
