// Handles for SQLite. Its failures throw `IoError` or `ValueError`, with the connection's name.
#pragma once

#include <sqlite3.h>

#include <exception>
#include <memory>
#include <string>
#include <string_view>

#include <heddle/data/value.h>

#include "data/interruptions.h"

namespace heddle::data::sqlite {

/// For one thread at a time. Ctrl-C ends its statements.
class Connection {
 public:
  /// Opens a database to be read only, in which a misspelt "name" is no string.
  explicit Connection(const std::string& path);
  /// A new database of its own, which spills from memory into a file that has no name.
  struct Temporary {
    std::string name;
  };
  explicit Connection(const Temporary& temporary);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  const std::string& name() const { return name_; }
  sqlite3* get() const { return handle_.get(); }
  void check(int status) const;

 private:
  void open(const std::string& file, int flags);

  std::string name_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_{nullptr, sqlite3_close_v2};
  Interruptions interruptions_;
  std::exception_ptr interruption_;
};

class Statement {
 public:
  /// Throws `ValueError` unless `sql` is exactly one statement.
  Statement(const Connection& connection, const std::string& sql);

  sqlite3_stmt* get() const { return handle_.get(); }
  /// Starts again, with these for its parameters.
  void bind(const Value::List& parameters);
  /// Whether it has given another row.
  bool step();

  // Of that row.

  std::string_view text(int column) const;
  Value value(int column) const;

 private:
  const Connection& connection_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_{nullptr, sqlite3_finalize};
};

}  // namespace heddle::data::sqlite
