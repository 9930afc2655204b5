#include <heddle/data/tables.h>

#include "data/csv/cells.h"
#include "data/csv/columns.h"
#include "data/source.h"
#include "data/values.h"

namespace heddle::data {
namespace csv {
namespace {

const CsvOptions& checked(const CsvOptions& options) {
  const auto is_among = [](std::optional<char> given, std::string_view characters) {
    return !given || characters.find(*given) != std::string_view::npos;
  };
  const char delimiter = options.delimiter.value_or(',');
  HEDDLE_REQUIRE(static_cast<unsigned char>(delimiter) < 0x80 && !is_among(delimiter, "\"\r\n"),
                 "CsvDataset: the delimiter must be ASCII, and neither a quote nor a line's end");
  HEDDLE_REQUIRE(is_among(options.decimal, ".,"), "CsvDataset: decimal must be '.' or ','");
  HEDDLE_REQUIRE(is_among(options.thousands, ".,' ") &&
                     (!options.thousands || options.thousands != options.decimal),
                 "CsvDataset: thousands must be a point, a comma, an apostrophe or a space, and "
                 "differ from decimal");
  HEDDLE_REQUIRE(options.skip_rows.value_or(0) >= 0 && options.skip_footer.value_or(0) >= 0,
                 "CsvDataset: skip_rows and skip_footer cannot be negative");
  return options;
}

class CsvSource : public Source {
 public:
  CsvSource(const std::string& path, const CsvOptions& options)
      : file_(path, options.encoding),
        layout_(find_layout(file_, options)),
        columns_(find_columns(file_, layout_, options)),
        thousands_(options.thousands) {}

  std::int64_t size() const override { return std::ssize(layout_.rows); }

  Sample read(std::int64_t index, std::uint64_t /*key*/) const override {
    Record record = layout_.record_at(file_, index);
    Value::Fields fields;
    fields.reserve(columns_.size());
    for (const Column& column : columns_)
      fields.emplace_back(column.name, value_of(record.cells.at(column.cell), column.kind));
    return fields;
  }

  std::string origin(std::int64_t index) const override {
    return file_.name_line(layout_.rows[index].line);
  }

 private:
  Value value_of(std::string& text, Kind kind) const {
    if (kind == Kind::text) return std::move(text);
    const Cell cell = classify(text, thousands_);
    if (cell.form == Form::missing) return {};
    if (kind == Kind::boolean) return cell.plain == "true";
    return kind == Kind::integer ? Value(integer_of(cell).value()) : Value(real_of(cell).value());
  }

  TextFile file_;
  Layout layout_;
  std::vector<Column> columns_;
  std::optional<char> thousands_;
};

}  // namespace
}  // namespace csv

CsvDataset::CsvDataset(const std::string& path, const CsvOptions& options)
    : Dataset(std::make_shared<csv::CsvSource>(path, csv::checked(options))) {}

}  // namespace heddle::data
