// The Python values that a template sees. All are immutable but a namespace.
#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace heddle::llm::jinja {

enum class Type : std::uint8_t {
  undefined,
  none,
  boolean,
  integer,
  floating,
  string,
  markup,  ///< A string that `|safe` has marked.
  list,
  tuple,
  range,
  view,       ///< The keys, values or items of a dict.
  generator,  ///< A lazy filter's result: always true, without a length, and good for one pass.
  dict,
  object,  ///< A namespace or `loop`: it has attributes and nothing else.
  function,
};

class Value;
class Dict;
struct Arguments;
using Items = std::vector<Value>;
using Function = std::function<Value(const Arguments&)>;

/// Copies are cheap. An accessor throws `ValueError` for a value of another type, and a
/// constructor for a value past the limits.
class Value {
 public:
  /// None.
  Value() = default;
  explicit Value(bool value) : type_(Type::boolean), bits_(value ? 1 : 0) {}
  explicit Value(std::int64_t value) : type_(Type::integer), bits_(value) {}
  explicit Value(double value) : type_(Type::floating), bits_(std::bit_cast<std::int64_t>(value)) {}
  explicit Value(std::string text, Type type = Type::string);
  explicit Value(const char*) = delete;
  explicit Value(Items items, Type type = Type::list);
  explicit Value(Dict dict, Type type = Type::dict);
  /// `reason` is the error for using it, such as "'tools' is undefined".
  static Value undefined(std::string reason);
  /// `captured` is what the function keeps alive, and counts towards the limits.
  static Value function(Function function, const Value& captured);
  static Value function(Function function) { return Value::function(std::move(function), {}); }

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_integral() const { return is(Type::boolean) || is(Type::integer); }
  bool is_number() const { return is_integral() || is(Type::floating); }
  bool is_text() const { return is(Type::string) || is(Type::markup); }
  bool has_items() const { return type_ >= Type::list && type_ <= Type::generator; }
  bool is_indexed() const { return type_ >= Type::list && type_ <= Type::range; }

  std::int64_t integer() const;
  double number() const;
  const std::string& text() const;
  /// For a generator, this is its one pass.
  const Items& items() const;
  const Dict& dict() const;
  Dict& attributes() const;
  Value call(const Arguments& arguments) const;

  bool truth() const;
  /// The bytes that it would take if nothing in it were shared.
  std::size_t weight() const { return weight_; }
  /// Throws, saying that the value is not `what`, or else why it is undefined.
  [[noreturn]] void fail_as(std::string_view what) const;

 private:
  struct Sequence;
  void include(const Value& part);

  Type type_ = Type::none;
  std::uint8_t depth_ = 0;
  std::uint32_t weight_ = sizeof(Value);
  // A number lives in `bits_`, and everything larger in `data_`.
  std::int64_t bits_ = 0;
  std::shared_ptr<void> data_;
};

/// Keeps its keys in order of insertion.
class Dict {
 public:
  void set(const Value& key, Value value);
  void set(const std::string& key, Value value) { set(Value(key), std::move(value)); }
  const Value* find(const Value& key) const;
  const Value* find(const std::string& key) const;
  const std::vector<std::pair<Value, Value>>& entries() const { return entries_; }

 private:
  const Value* find_hashed(const std::string& hashed) const;

  std::vector<std::pair<Value, Value>> entries_;
  std::unordered_map<std::string, std::size_t> positions_;
};

struct Arguments {
  Items positional;
  std::vector<std::pair<std::string, Value>> keywords;

  /// The value of each parameter, if given. Throws for an argument that fits none of them, and
  /// unless the first `required` are given.
  std::vector<std::optional<Value>> bind(const std::vector<std::string_view>& parameters,
                                         std::size_t required = 0) const;
};

/// Text that is equal for two values exactly when they are the same key of a dict.
std::string hash_key(const Value& value);

/// Throws `ValueError` where a value of this size would pass the limit.
void require_room(std::size_t bytes);

/// Throws `UnsupportedError`: `what` is valid Jinja, and Heddle would not render it exactly.
[[noreturn]] void refuse(std::string_view what);

}  // namespace heddle::llm::jinja
