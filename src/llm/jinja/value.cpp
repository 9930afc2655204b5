#include "llm/jinja/value.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "llm/jinja/limits.h"

namespace heddle::llm::jinja {
namespace {

template <class T>
T& held(const std::shared_ptr<void>& data) {
  return *static_cast<T*>(data.get());
}

}  // namespace

struct Value::Sequence {
  Items items;
  bool is_spent = false;
};

Value::Value(std::string text, Type type) : type_(type) {
  require_room(text.size());
  weight_ += text.size();
  data_ = std::make_shared<std::string>(std::move(text));
}

Value::Value(Items items, Type type) : type_(type) {
  for (const Value& item : items) include(item);
  data_ = std::make_shared<Sequence>(Sequence{std::move(items)});
}

Value::Value(Dict dict, Type type) : type_(type) {
  for (const auto& [key, value] : dict.entries()) {
    include(key);
    include(value);
  }
  data_ = std::make_shared<Dict>(std::move(dict));
}

Value Value::undefined(std::string reason) { return Value(std::move(reason), Type::undefined); }

Value Value::function(Function function, const Value& captured) {
  Value value;
  value.include(captured);
  value.type_ = Type::function;
  value.data_ = std::make_shared<Function>(std::move(function));
  return value;
}

void Value::include(const Value& part) {
  HEDDLE_REQUIRE(part.depth_ < kMaxNesting, "a value is nested more than {} deep", kMaxNesting);
  depth_ = std::max<std::uint8_t>(depth_, part.depth_ + 1);
  weight_ += part.weight_;
  require_room(weight_);
}

std::int64_t Value::integer() const {
  if (!is_integral()) fail_as("an integer");
  return bits_;
}

double Value::number() const {
  if (!is_number()) fail_as("a number");
  return is_integral() ? static_cast<double>(integer()) : std::bit_cast<double>(bits_);
}

const std::string& Value::text() const {
  if (!is_text()) fail_as("a string");
  return held<std::string>(data_);
}

const Items& Value::items() const {
  if (!has_items()) fail_as("a sequence");
  auto& sequence = held<Sequence>(data_);
  if (is(Type::generator) && std::exchange(sequence.is_spent, true)) {
    refuse("a second pass over a filter's result without `|list`");
  }
  return sequence.items;
}

const Dict& Value::dict() const {
  if (!is(Type::dict)) fail_as("a dict");
  return held<Dict>(data_);
}

Dict& Value::attributes() const {
  if (!is(Type::object)) fail_as("a namespace");
  return held<Dict>(data_);
}

Value Value::call(const Arguments& arguments) const {
  if (!is(Type::function)) fail_as("a function");
  return held<Function>(data_)(arguments);
}

bool Value::truth() const {
  if (is_number()) return number() != 0;
  if (is_text()) return !text().empty();
  if (is(Type::dict)) return !dict().entries().empty();
  if (has_items()) return is(Type::generator) || !items().empty();
  return !is(Type::undefined) && !is(Type::none);
}

void Value::fail_as(std::string_view what) const {
  static constexpr std::string_view kNames[] = {
      "undefined",   "none",        "a boolean", "an integer", "a float",
      "a string",    "a string",    "a list",    "a tuple",    "a range",
      "a dict view", "a generator", "a dict",    "an object",  "a function"};
  if (is(Type::undefined)) fail("{}", held<std::string>(data_));
  fail("expected {}, not {}", what, kNames[static_cast<int>(type_)]);
}

void Dict::set(const Value& key, Value value) {
  const auto [position, is_new] = positions_.try_emplace(hash_key(key), entries_.size());
  if (is_new) entries_.emplace_back(key, Value());
  entries_[position->second].second = std::move(value);
}

const Value* Dict::find(const Value& key) const { return find_hashed(hash_key(key)); }

const Value* Dict::find(const std::string& key) const { return find_hashed("s" + key); }

const Value* Dict::find_hashed(const std::string& hashed) const {
  const auto found = positions_.find(hashed);
  return found == positions_.end() ? nullptr : &entries_[found->second].second;
}

std::vector<std::optional<Value>> Arguments::bind(const std::vector<std::string_view>& parameters,
                                                  std::size_t required) const {
  HEDDLE_REQUIRE(positional.size() <= parameters.size(), "expected at most {} arguments, not {}",
                 parameters.size(), positional.size());
  std::vector<std::optional<Value>> bound(positional.begin(), positional.end());
  bound.resize(parameters.size());
  for (const auto& [name, value] : keywords) {
    const std::size_t position = std::ranges::find(parameters, name) - parameters.begin();
    HEDDLE_REQUIRE(position < bound.size() && !bound[position], "unexpected argument '{}'", name);
    bound[position] = value;
  }
  for (std::size_t i = 0; i < required; ++i) {
    HEDDLE_REQUIRE(bound[i], "the argument '{}' is missing", parameters[i]);
  }
  return bound;
}

std::string hash_key(const Value& value) {
  if (value.is_text()) return "s" + value.text();
  if (value.is_integral()) return fmt::format("n{}", value.integer());
  if (value.is(Type::floating)) {
    const double number = value.number() + 0.0;  // Adding zero drops the sign of -0.
    return number == std::floor(number) ? fmt::format("n{:.0f}", number)
                                        : fmt::format("n{}", number);
  }
  if (value.is(Type::none)) return "none";
  if (value.is(Type::undefined)) return "undefined";
  refuse("a key that is not a string, a number or none");
}

void require_room(std::size_t bytes) {
  HEDDLE_REQUIRE(bytes <= kMaxValueBytes, "a value or the output is larger than {} MiB",
                 kMaxValueBytes >> 20);
}

void refuse(std::string_view what) { fail<UnsupportedError>("{} is not supported", what); }

}  // namespace heddle::llm::jinja
