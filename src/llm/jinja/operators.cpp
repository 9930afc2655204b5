#include "llm/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "io/quote.h"
#include "llm/jinja/builtins.h"
#include "llm/jinja/limits.h"
#include "llm/jinja/printing.h"
#include "llm/jinja/strings.h"
#include "llm/unicode.h"

namespace heddle::llm::jinja {
namespace {

bool is_list_or_tuple(const Value& value) { return value.is(Type::list) || value.is(Type::tuple); }

/// Python compares and divides integers exactly, which a double can do only up to 2^53.
double exact_number(const Value& value) {
  if (value.is_integral() && std::fabs(value.number()) >= 0x1p53) {
    refuse("mixing a float with an integer of more than 53 bits");
  }
  return value.number();
}

bool contains(const Value& container, const Value& item) {
  if (container.is_text()) return find_text(container.text(), item.text()) != std::string::npos;
  if (container.is(Type::dict)) return container.dict().find(item) != nullptr;
  if (container.is(Type::undefined)) return false;
  return std::ranges::any_of(container.items(), [&](const Value& x) { return equal(x, item); });
}

std::int64_t integer_arithmetic(std::string_view op, std::int64_t a, std::int64_t b) {
  std::int64_t result = 1;
  bool overflow = false;
  if (op == "+") {
    overflow = __builtin_add_overflow(a, b, &result);
  } else if (op == "-") {
    overflow = __builtin_sub_overflow(a, b, &result);
  } else if (op == "*") {
    overflow = __builtin_mul_overflow(a, b, &result);
  } else if (op == "**") {
    // Past 64 factors, a power has either overflowed or depends only on the exponent's parity.
    for (auto i = b > 64 ? 64 + b % 2 : b; i > 0 && !overflow; --i) {
      overflow = __builtin_mul_overflow(result, a, &result);
    }
  } else {
    HEDDLE_REQUIRE(b != 0, "division by zero");
    if (b == -1) return op == "%" ? 0 : integer_arithmetic("-", 0, a);
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    result = op == "%" ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
  }
  if (overflow) refuse("an integer of more than 64 bits");
  return result;
}

double float_arithmetic(std::string_view op, double a, double b) {
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "*") return a * b;
  if (op == "**") {
    const double power = std::pow(a, b);
    if (!std::isfinite(power)) refuse("a power that is not a finite, real number");
    return power;
  }
  HEDDLE_REQUIRE(b != 0, "division by zero");
  if (op != "/") refuse(fmt::format("'{}' on floats", op));
  return a / b;
}

Value repeat(const Value& value, std::int64_t count) {
  const auto times = value.truth() ? std::clamp<std::int64_t>(count, 0, kMaxValueBytes + 1) : 0;
  require_room((value.weight() - sizeof(Value)) * times);
  std::string text;
  Items items;
  for (std::int64_t i = 0; i < times; ++i) {
    if (value.is_text()) {
      text += value.text();
    } else {
      items.insert(items.end(), value.items().begin(), value.items().end());
    }
  }
  return value.is_text() ? Value(text, value.type()) : Value(items, value.type());
}

Value concatenate(const Value& a, const Value& b) {
  if (a.is(Type::markup) || b.is(Type::markup)) {
    const auto safe = [](const Value& v) {
      return v.is(Type::markup) ? v.text() : escape_html(v.text());
    };
    return Value(safe(a) + safe(b), Type::markup);
  }
  if (a.is_text()) return Value(a.text() + b.text());
  if (a.type() != b.type()) b.fail_as(a.is(Type::list) ? "a list" : "a tuple");
  Items items = a.items();
  items.insert(items.end(), b.items().begin(), b.items().end());
  return Value(std::move(items), a.type());
}

/// The byte at which each character starts, and then the size.
std::vector<std::uint32_t> character_starts(std::string_view text) {
  std::vector<std::uint32_t> starts{0};
  for (std::size_t position = 0; position < text.size(); starts.push_back(position)) {
    next_character(text, position);
  }
  return starts;
}

const Value* find_named(const Value& object, const std::string& name) {
  if (object.is(Type::undefined)) object.fail_as("an object");
  if (object.is(Type::dict)) return object.dict().find(name);
  return object.is(Type::object) ? object.attributes().find(name) : nullptr;
}

}  // namespace

bool equal(const Value& a, const Value& b) {
  if (a.is_integral() && b.is_integral()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return exact_number(a) == exact_number(b);
  if (a.is_text() && b.is_text()) return a.text() == b.text();
  if (a.type() != b.type()) return false;
  if (a.is_indexed()) return std::ranges::equal(a.items(), b.items(), equal);
  if (a.is(Type::dict)) {
    return length(a) == length(b) &&
           std::ranges::all_of(a.dict().entries(), [&](const auto& entry) {
             const Value* other = b.dict().find(entry.first);
             return other != nullptr && equal(entry.second, *other);
           });
  }
  if (a.is(Type::none) || a.is(Type::undefined)) return true;
  refuse("comparing two functions, namespaces, dict views or generators");
}

bool less(const Value& a, const Value& b) {
  if (a.is_integral() && b.is_integral()) return a.integer() < b.integer();
  if (a.is_text()) return a.text() < b.text();
  if (is_list_or_tuple(a) && a.type() == b.type()) {
    const auto [x, y] = std::ranges::mismatch(a.items(), b.items(), equal);
    return y != b.items().end() && (x == a.items().end() || less(*x, *y));
  }
  return exact_number(a) < exact_number(b);
}

bool compare(std::string_view op, const Value& a, const Value& b) {
  if (op == "==" || op == "!=") return equal(a, b) == (op == "==");
  if (op == "in" || op == "not in") return contains(b, a) == (op == "in");
  return (op[0] == '<' ? less(a, b) : less(b, a)) || (op.ends_with('=') && equal(a, b));
}

Value arithmetic(std::string_view op, const Value& a, const Value& b) {
  if (op == "~") return Value(to_text(a) + to_text(b));
  const auto is_sequence = [](const Value& v) { return v.is_text() || is_list_or_tuple(v); };
  if (op == "+" && is_sequence(a)) return concatenate(a, b);
  if (op == "*" && is_sequence(a)) return repeat(a, b.integer());
  if (op == "*" && is_sequence(b)) return repeat(b, a.integer());
  if (op == "%" && a.is_text()) refuse("formatting with '%'");
  if (a.is_integral() && b.is_integral() && op != "/" && (op != "**" || b.integer() >= 0)) {
    return Value(integer_arithmetic(op, a.integer(), b.integer()));
  }
  const double left = exact_number(a);
  return Value(float_arithmetic(op, left, exact_number(b)));
}

std::int64_t length(const Value& value) {
  if (value.is_text()) return character_count(value.text());
  if (value.is(Type::dict)) return std::ssize(value.dict().entries());
  if (value.is(Type::generator)) value.fail_as("a value with a length");
  return value.is(Type::undefined) ? 0 : std::ssize(value.items());
}

Items iterate(const Value& value) {
  Items items;
  if (value.is_text()) {
    require_room(length(value) * sizeof(Value));
    const auto starts = character_starts(value.text());
    for (std::size_t i = 1; i < starts.size(); ++i) {
      items.emplace_back(value.text().substr(starts[i - 1], starts[i] - starts[i - 1]));
    }
  } else if (value.is(Type::dict)) {
    for (const auto& entry : value.dict().entries()) items.push_back(entry.first);
  } else if (!value.is(Type::undefined)) {
    items = value.items();
  }
  return items;
}

Value get_attribute(const Value& object, const std::string& name) {
  if (auto method = find_method(object, name)) return *method;
  const Value* found = find_named(object, name);
  return found != nullptr ? *found : Value::undefined("there is no attribute " + io::quote(name));
}

Value get_item(const Value& object, const Value& key) {
  if (object.is(Type::undefined)) object.fail_as("an object");
  if (key.is_text()) {
    const Value* found = find_named(object, key.text());
    return found != nullptr ? *found : get_attribute(object, key.text());
  }
  if (object.is(Type::dict)) {
    if (const Value* found = object.dict().find(key)) return *found;
  } else if (key.is_integral() && (object.is_text() || object.is_indexed())) {
    const std::int64_t size = length(object);
    const std::int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
    if (index >= 0 && index < size) {
      return object.is_text() ? get_slice(object, Value(index), Value(index + 1), Value())
                              : object.items()[index];
    }
  }
  return Value::undefined("there is no element " + io::quote(to_text(key)));
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_text() && !object.is_indexed()) object.fail_as("a string or a list");
  const std::int64_t size = length(object);
  const std::int64_t stride =
      step.is(Type::none) ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  HEDDLE_REQUIRE(stride != 0, "a slice's step is zero");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const std::int64_t high = low + size;
  const auto bound = [&](const Value& given, std::int64_t fallback) {
    if (given.is(Type::none)) return fallback;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), low, high);
  };
  const std::int64_t end = bound(stop, stride > 0 ? high : low);
  const auto starts = character_starts(object.is_text() ? object.text() : std::string_view());
  std::string text;
  Items items;
  for (auto i = bound(start, stride > 0 ? low : high); stride > 0 ? i < end : i > end;
       i += stride) {
    if (object.is_text()) {
      text.append(object.text(), starts[i], starts[i + 1] - starts[i]);
    } else {
      items.push_back(object.items()[i]);
    }
  }
  return object.is_text() ? Value(text, object.type()) : Value(items, object.type());
}

}  // namespace heddle::llm::jinja
