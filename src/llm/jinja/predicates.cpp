// Jinja's tests: `x is defined`, `x is divisibleby 3` and so on.
#include <map>

#include "base/fail.h"
#include "io/quote.h"
#include "llm/jinja/builtins.h"
#include "llm/jinja/operators.h"

namespace heddle::llm::jinja {
namespace {

bool leaves_remainder(const Value& value, const Value& divisor, std::int64_t remainder) {
  return equal(arithmetic("%", value, divisor), Value(remainder));
}

bool is_container(const Value& v) {
  return v.is_text() || v.is(Type::dict) || v.is(Type::undefined);
}

std::optional<bool> test_alone(const std::string& name, const Value& v) {
  if (name == "defined") return !v.is(Type::undefined);
  if (name == "undefined") return v.is(Type::undefined);
  if (name == "none") return v.is(Type::none);
  if (name == "boolean") return v.is(Type::boolean);
  if (name == "true") return v.is(Type::boolean) && v.truth();
  if (name == "false") return v.is(Type::boolean) && !v.truth();
  if (name == "integer") return v.is(Type::integer);
  if (name == "float") return v.is(Type::floating);
  if (name == "number") return v.is_number();
  if (name == "string") return v.is_text();
  if (name == "mapping") return v.is(Type::dict);
  if (name == "sequence") return is_container(v) || v.is_indexed();
  if (name == "iterable") return is_container(v) || v.has_items();
  if (name == "callable") return v.is(Type::function) || v.is(Type::undefined);
  if (name == "even") return leaves_remainder(v, Value(std::int64_t{2}), 0);
  if (name == "odd") return leaves_remainder(v, Value(std::int64_t{2}), 1);
  return std::nullopt;
}

}  // namespace

bool apply_test(const std::string& name, const Value& value, const Arguments& arguments) {
  static const std::map<std::string_view, std::string_view> kComparisons{
      {"==", "=="},      {"eq", "=="},         {"equalto", "=="}, {"!=", "!="},
      {"ne", "!="},      {"in", "in"},         {"<", "<"},        {"lt", "<"},
      {"lessthan", "<"}, {"<=", "<="},         {"le", "<="},      {">", ">"},
      {"gt", ">"},       {"greaterthan", ">"}, {">=", ">="},      {"ge", ">="}};
  if (const auto result = test_alone(name, value)) {
    arguments.bind({});
    return *result;
  }
  const auto other = [&] { return *arguments.bind({"other"}, 1)[0]; };
  if (kComparisons.contains(name)) return compare(kComparisons.at(name), value, other());
  if (name == "divisibleby") return leaves_remainder(value, other(), 0);
  if (name == "sameas" && (other().is(Type::none) || other().is(Type::boolean))) {
    return value.type() == other().type() && equal(value, other());
  }
  refuse("the test " + io::quote(name));
}

}  // namespace heddle::llm::jinja
