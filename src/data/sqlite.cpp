#include "data/sqlite.h"

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "data/host_tensor.h"
#include "data/values.h"

namespace heddle::data::sqlite {
namespace {

constexpr int kBusyMilliseconds = 5000;
constexpr int kInstructionsBetweenPolls = 10'000;

}  // namespace

Connection::Connection(const std::string& path) : name_(path) {
  std::error_code error;
  // An absolute path is never taken for a URI or for ":memory:".
  const std::string file = std::filesystem::canonical(path, error);
  if (error) fail<IoError>("cannot open {}: {}", path, error.message());
  open(file, SQLITE_OPEN_READONLY);
  check(sqlite3_db_config(get(), SQLITE_DBCONFIG_DQS_DML, 0, nullptr));
  check(sqlite3_busy_timeout(get(), kBusyMilliseconds));
  const auto poll = [](void* pointer) noexcept {
    auto& self = *static_cast<Connection*>(pointer);
    try {
      self.interruptions_.poll();
    } catch (const std::exception&) {
      self.interruption_ = std::current_exception();
    }
    return self.interruption_ ? 1 : 0;
  };
  sqlite3_progress_handler(get(), kInstructionsBetweenPolls, poll, this);
}

Connection::Connection(const Temporary& temporary) : name_(temporary.name) {
  open("", SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE);
}

void Connection::open(const std::string& file, int flags) {
  sqlite3* opened = nullptr;
  const int status = sqlite3_open_v2(file.c_str(), &opened, flags | SQLITE_OPEN_NOMUTEX, nullptr);
  handle_.reset(opened);
  check(status);
}

void Connection::check(int status) const {
  if (interruption_) std::rethrow_exception(interruption_);
  if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE) return;
  const bool is_about_content = status == SQLITE_ERROR || status == SQLITE_NOTADB ||
                                status == SQLITE_CORRUPT || status == SQLITE_TOOBIG;
  if (is_about_content) fail("{}: {}", name_, sqlite3_errmsg(get()));
  fail<IoError>("{}: {}", name_, sqlite3_errmsg(get()));
}

Statement::Statement(const Connection& connection, const std::string& sql)
    : connection_(connection) {
  const char* rest = sql.c_str();
  const auto prepare_next = [&] {
    sqlite3_stmt* prepared = nullptr;
    while (prepared == nullptr && *rest != '\0')
      connection.check(sqlite3_prepare_v2(connection.get(), rest, -1, &prepared, &rest));
    return decltype(handle_)(prepared, sqlite3_finalize);
  };
  handle_ = prepare_next();
  HEDDLE_REQUIRE(handle_ && !prepare_next() && rest == sql.c_str() + sql.size(),
                 "{}: the query must be exactly one statement", connection.name());
}

void Statement::bind(const Value::List& parameters) {
  sqlite3_reset(get());
  HEDDLE_REQUIRE(std::ssize(parameters) == sqlite3_bind_parameter_count(get()),
                 "{}: the query takes {} parameters, but has been given {}", connection_.name(),
                 sqlite3_bind_parameter_count(get()), parameters.size());
  const auto bind_one = [&](int place, const Value& value) {
    switch (value.kind()) {
      case Kind::null:
        return sqlite3_bind_null(get(), place);
      case Kind::boolean:
        return sqlite3_bind_int(get(), place, value.boolean() ? 1 : 0);
      case Kind::integer:
        return sqlite3_bind_int64(get(), place, value.integer());
      case Kind::real:
        return sqlite3_bind_double(get(), place, value.real());
      case Kind::text:
        return sqlite3_bind_text64(get(), place, value.text().c_str(), value.text().size(),
                                   SQLITE_TRANSIENT, SQLITE_UTF8);
      default:
        fail("{}: parameter {} is {}, and must be null, a number or text", connection_.name(),
             place, describe(value));
    }
  };
  int place = 0;
  for (const Value& value : parameters) connection_.check(bind_one(++place, value));
}

bool Statement::step() {
  const int status = sqlite3_step(get());
  connection_.check(status);
  return status == SQLITE_ROW;
}

std::string_view Statement::text(int column) const {
  const auto* start = reinterpret_cast<const char*>(sqlite3_column_text(get(), column));
  return {start, static_cast<std::size_t>(sqlite3_column_bytes(get(), column))};
}

Value Statement::value(int column) const {
  switch (sqlite3_column_type(get(), column)) {
    case SQLITE_INTEGER:
      return sqlite3_column_int64(get(), column);
    case SQLITE_FLOAT:
      return sqlite3_column_double(get(), column);
    case SQLITE_TEXT:
      return std::string(text(column));
    case SQLITE_BLOB: {
      const auto* start = static_cast<const std::byte*>(sqlite3_column_blob(get(), column));
      const HostTensor blob(DType::u8, {sqlite3_column_bytes(get(), column)});
      std::copy_n(start, blob.tensor.numel(), blob.bytes);
      return blob.tensor;
    }
    default:
      return {};
  }
}

}  // namespace heddle::data::sqlite
