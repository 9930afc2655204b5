#include <heddle/data/tables.h>

#include <algorithm>
#include <map>
#include <set>

#include "data/interruptions.h"
#include "data/source.h"
#include "data/text_file.h"
#include "data/values.h"
#include "io/json.h"
#include "io/quote.h"

namespace heddle::data {
namespace {

/// Makes a record of the parser's events. Throws `ValueError`.
class RecordBuilder final : public io::Json::json_sax_t {
 public:
  bool null() override { return add({}); }
  bool boolean(bool truth) override { return add(truth); }
  bool number_integer(std::int64_t number) override { return add(number); }
  bool number_unsigned(std::uint64_t number) override {
    return std::in_range<std::int64_t>(number) ? add(number) : add(std::to_string(number));
  }
  bool number_float(double number, const std::string& written) override {
    const bool is_integer = written.find_first_not_of("-0123456789") == std::string::npos;
    return is_integer ? add(written) : add(number);
  }
  bool string(std::string& text) override { return add(std::move(text)); }
  bool binary(io::Json::binary_t& /*bytes*/) override { return false; }  // JSON has none.

  bool start_object(std::size_t /*size*/) override { return open(true); }
  bool key(std::string& name) override {
    open_.back().fields.emplace_back(std::move(name), Value());
    return true;
  }
  bool end_object() override {
    Value::Fields fields = std::move(open_.back().fields);
    open_.pop_back();
    const auto repeated = repeated_name(names_of(fields));
    HEDDLE_REQUIRE(!repeated, "an object has the key {} twice", io::quote(*repeated));
    if (!open_.empty()) return add(std::move(fields));
    record = std::move(fields);
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    HEDDLE_REQUIRE(!open_.empty(), "there is a JSON array; write an object on each line");
    return open(false);
  }
  bool end_array() override {
    Value::List items = std::move(open_.back().items);
    open_.pop_back();
    return add(std::move(items));
  }

  bool parse_error(std::size_t column, const std::string& token,
                   const io::Json::exception& error) override {
    // The parser has seen one line, so its own count of them is left out.
    std::string cause = io::describe(error);
    if (const std::size_t start = cause.find(" - "); start != std::string::npos)
      cause.erase(0, start + 3);
    HEDDLE_REQUIRE(!token.ends_with('N') && !token.ends_with('I'),
                   "at byte {}, {}; JSON has no NaN or Infinity, so write null", column, cause);
    fail("at byte {}, {}; each line must be one whole JSON object", column, cause);
  }

  Value::Fields record;

 private:
  struct Container {
    bool is_record;
    Value::Fields fields;
    Value::List items;
  };

  bool open(bool is_record) {
    HEDDLE_REQUIRE(std::ssize(open_) < io::kMaxJsonDepth, "the JSON is nested more than {} deep",
                   io::kMaxJsonDepth);
    open_.push_back({is_record});
    return true;
  }

  bool add(Value value) {
    HEDDLE_REQUIRE(!open_.empty(), "there is {}; write an object on each line", describe(value));
    if (open_.back().is_record) {
      open_.back().fields.back().second = std::move(value);
    } else {
      open_.back().items.push_back(std::move(value));
    }
    return true;
  }

  std::vector<Container> open_;
};

bool has_real(const Value& value) {
  return value.kind() == Kind::list ? std::ranges::any_of(value.list(), has_real)
                                    : value.kind() == Kind::real;
}

/// Which fields, at any depth of objects, have had a real number.
struct RealFields {
  void note(const Value::Fields& fields) {
    for (const auto& [name, value] : fields) {
      if (value.kind() == Kind::record) inner[name].note(value.fields());
      if (has_real(value)) names.insert(name);
    }
  }

  Value::Fields applied(Value::Fields fields) const {
    for (auto& [name, value] : fields) {
      if (names.contains(name)) value = with_reals(std::move(value));
      const auto own = value.kind() == Kind::record ? inner.find(name) : inner.end();
      if (own != inner.end()) value = own->second.applied(value.fields());
    }
    return fields;
  }

  std::set<std::string> names;
  std::map<std::string, RealFields> inner;
};

class JsonlSource : public Source {
 public:
  explicit JsonlSource(const std::string& path) : file_(path) {
    Interruptions interruptions;
    for (Place next; next.offset < file_.text().size();) {
      interruptions.poll();
      const Place place = next;
      const std::string_view line = file_.take_line(next);
      if (trimmed(line).empty()) continue;
      real_fields_.note(parse(line, place.line));
      places_.push_back(place);
    }
    HEDDLE_REQUIRE(!places_.empty(), "{}: the file is empty", path);
  }

  std::int64_t size() const override { return std::ssize(places_); }

  Sample read(std::int64_t index, std::uint64_t /*key*/) const override {
    Place place = places_[index];
    return real_fields_.applied(parse(file_.take_line(place), places_[index].line));
  }

  std::string origin(std::int64_t index) const override {
    return file_.name_line(places_[index].line);
  }

 private:
  Value::Fields parse(std::string_view text, std::int64_t line) const {
    RecordBuilder builder;
    try {
      io::Json::sax_parse(text.data(), text.data() + text.size(), &builder);
    } catch (const ValueError& error) {
      file_.refuse(line, "{}", error.what());
    }
    return std::move(builder.record);
  }

  TextFile file_;
  std::vector<Place> places_;
  RealFields real_fields_;
};

}  // namespace

JsonlDataset::JsonlDataset(const std::string& path)
    : Dataset(std::make_shared<JsonlSource>(path)) {}

}  // namespace heddle::data
