#include "llm/jinja/context.h"

#include "io/json.h"
#include "llm/jinja/limits.h"

namespace heddle::llm::jinja {
namespace {

/// Builds values from the parser's events: the library's ordered document takes quadratic time.
class ValueBuilder : public nlohmann::json_sax<io::Json> {
 public:
  Value result() const { return open_.front().front(); }

  bool null() override { return add(Value()); }
  bool boolean(bool value) override { return add(Value(value)); }
  bool number_integer(std::int64_t value) override { return add(Value(value)); }
  bool string(std::string& text) override { return add(Value(std::move(text))); }
  bool key(std::string& text) override { return string(text); }
  bool binary(binary_t&) override { return false; }
  bool start_object(std::size_t) override { return open(); }
  bool start_array(std::size_t) override { return open(); }
  bool end_array() override { return add(Value(close())); }

  bool number_unsigned(std::uint64_t value) override {
    if (value > INT64_MAX) refuse("an integer of more than 64 bits");
    return add(Value(static_cast<std::int64_t>(value)));
  }

  bool number_float(double value, const std::string& text) override {
    if (text.find_first_not_of("-0123456789") == text.npos)
      refuse("an integer of more than 64 bits");
    return add(Value(value));
  }

  bool end_object() override {
    const Items items = close();
    Dict dict;
    for (std::size_t i = 0; i < items.size(); i += 2) dict.set(items[i], items[i + 1]);
    return add(Value(std::move(dict)));
  }

  bool parse_error(std::size_t, const std::string&, const io::Json::exception& error) override {
    fail("{}", io::describe(error));
  }

 private:
  bool add(Value value) {
    require_room(open_.back().size() * sizeof(Value));
    open_.back().push_back(std::move(value));
    return true;
  }

  bool open() {
    HEDDLE_REQUIRE(std::ssize(open_) <= kMaxNesting, "the JSON is nested more than {} deep",
                   kMaxNesting);
    open_.emplace_back();
    return true;
  }

  Items close() {
    Items items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  std::vector<Items> open_ = std::vector<Items>(1);
};

}  // namespace

Value value_from_json(std::string_view text) {
  ValueBuilder builder;
  io::Json::sax_parse(text.data(), text.data() + text.size(), &builder);
  return builder.result();
}

}  // namespace heddle::llm::jinja
