#include <heddle/data/tables.h>

#include <algorithm>
#include <mutex>
#include <optional>

#include "base/text.h"
#include "data/source.h"
#include "data/sqlite.h"
#include "data/text_file.h"
#include "data/values.h"
#include "io/quote.h"
#include "runtime/callbacks.h"

namespace heddle::data {
namespace {

using sqlite::Connection;
using sqlite::Statement;

/// The name in it is the catalogue's own, and quoted: `wanted` is only compared.
std::string query_for_table(const Connection& database, const std::string& wanted) {
  Statement catalogue(database,
                      "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') "
                      "AND substr(name, 1, 7) != 'sqlite_' ORDER BY name");
  std::vector<std::string> tables;
  while (catalogue.step()) tables.emplace_back(catalogue.text(0));
  const auto found = std::ranges::find_if(tables, [&](const std::string& name) {
    return wanted.empty() ? tables.size() == 1 : lowered(name) == lowered(wanted);
  });
  HEDDLE_REQUIRE(
      found != tables.end(), "{}: {}; the tables are {}", database.name(),
      wanted.empty() ? "give a table or a query" : "there is no table " + io::quote(wanted),
      list_names({tables.begin(), tables.end()}));
  std::string escaped;
  for (const char c : *found) escaped.append(c == '"' ? 2 : 1, c);
  // An index that someone adds must not change the order.
  return fmt::format("SELECT * FROM \"{}\" NOT INDEXED", escaped);
}

/// A query's rows have no numbers to be found by, and a database may change during a run. So they
/// are copied, in order, to a table of a temporary database.
class SqliteSource : public Source {
 public:
  SqliteSource(const std::string& path, const SqliteOptions& options)
      : path_(path), copy_(Connection::Temporary{"the temporary copy of " + path}) {
    HEDDLE_REQUIRE(options.table.empty() || options.query.empty(),
                   "{}: give a table or a query, not both", path);
    const Connection database(path);
    Statement query(
        database, options.query.empty() ? query_for_table(database, options.table) : options.query);
    HEDDLE_REQUIRE(sqlite3_stmt_readonly(query.get()) && sqlite3_column_count(query.get()) > 0,
                   "{}: the query must give rows and change nothing", path);
    query.bind(options.parameters);
    name_columns(query);
    copy_rows(query);
    row_.emplace(copy_, "SELECT * FROM samples WHERE rowid = ?");
  }

  std::int64_t size() const override { return size_; }

  Sample read(std::int64_t index, std::uint64_t /*key*/) const override {
    Value::Fields fields;
    const runtime::QuietListeners quiet;  // A blob is allocated under the lock.
    const std::scoped_lock lock(mutex_);
    row_->bind({index + 1});
    row_->step();
    for (int column = 0; column < std::ssize(names_); ++column) {
      Value value = row_->value(column);
      fields.emplace_back(names_[column],
                          has_reals_[column] ? with_reals(std::move(value)) : std::move(value));
    }
    return fields;
  }

  std::string origin(std::int64_t index) const override {
    return fmt::format("row {} from {}", index + 1, path_);
  }

 private:
  void name_columns(const Statement& query) {
    for (int column = 0; column < sqlite3_column_count(query.get()); ++column) {
      const char* name = sqlite3_column_name(query.get(), column);
      if (name == nullptr) throw std::bad_alloc();
      names_.emplace_back(name);
    }
    const auto repeated = repeated_name({names_.begin(), names_.end()});
    HEDDLE_REQUIRE(!repeated, "{}: two columns are named {}; rename one with AS", path_,
                   io::quote(*repeated));
    has_reals_.resize(names_.size());
  }

  void copy_rows(Statement& query) {
    std::string columns = "c0";
    std::string places = "?";
    for (std::size_t column = 1; column < names_.size(); ++column) {
      columns += fmt::format(", c{}", column);
      places += ", ?";
    }
    Statement(copy_, "PRAGMA journal_mode = OFF").step();
    Statement(copy_, fmt::format("CREATE TABLE samples ({})", columns)).step();
    Statement(copy_, "BEGIN").step();
    Statement insert(copy_, fmt::format("INSERT INTO samples VALUES ({})", places));
    for (; query.step(); ++size_) {
      sqlite3_reset(insert.get());
      for (int column = 0; column < std::ssize(names_); ++column) {
        const int type = sqlite3_column_type(query.get(), column);
        if (type == SQLITE_FLOAT) has_reals_[column] = true;
        HEDDLE_REQUIRE(type != SQLITE_TEXT ||
                           valid_utf8_bytes(query.text(column)) == query.text(column).size(),
                       "{}: row {}: the text in {} is not UTF-8; read it with CAST(... AS BLOB)",
                       path_, size_ + 1, io::quote(names_[column]));
        copy_.check(sqlite3_bind_value(insert.get(), column + 1,
                                       sqlite3_column_value(query.get(), column)));
      }
      insert.step();
    }
    Statement(copy_, "COMMIT").step();
  }

  std::string path_;
  std::vector<std::string> names_;
  std::vector<bool> has_reals_;
  std::int64_t size_ = 0;
  Connection copy_;
  mutable std::mutex mutex_;
  mutable std::optional<Statement> row_;
};

}  // namespace

SqliteDataset::SqliteDataset(const std::string& path, const SqliteOptions& options)
    : Dataset(std::make_shared<SqliteSource>(path, options)) {}

}  // namespace heddle::data
