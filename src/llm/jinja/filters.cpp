#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <unordered_set>

#include "base/fail.h"
#include "io/quote.h"
#include "llm/jinja/builtins.h"
#include "llm/jinja/operators.h"
#include "llm/jinja/printing.h"
#include "llm/jinja/strings.h"

namespace heddle::llm::jinja {
namespace {

using Argument = std::optional<Value>;

bool is_true(const Argument& argument) { return argument && argument->truth(); }

/// A string that is marked safe if `original` is.
Value like(const Value& original, std::string text) {
  return Value(std::move(text), original.is(Type::markup) ? Type::markup : Type::string);
}

/// An indentation is text, or a number of spaces.
std::string indentation(const Value& width) {
  return width.is_text() ? width.text() : arithmetic("*", Value(std::string(" ")), width).text();
}

/// Follows a path such as "function.name" or "parts.0", with `fallback` for a missing step.
Value follow(Value item, const Argument& path, const Argument& fallback = {}) {
  if (!is_given(path)) return item;
  for (Value step :
       path->is_text() ? split(path->text(), Value(std::string(".")), -1) : Items{*path}) {
    if (step.is_text() && step.truth() &&
        step.text().find_first_not_of("0123456789") == std::string::npos) {
      step = apply_filter("int", step, {});
    }
    item = get_item(item, step);
    if (item.is(Type::undefined) && is_given(fallback)) item = *fallback;
  }
  return item;
}

Value sort_key(const Value& item, const Argument& case_sensitive, const Argument& path) {
  if (path && path->is_text() && path->text().find(',') != std::string::npos) {
    refuse("sorting by several attributes");
  }
  const Value key = follow(item, path);
  return key.is_text() && !is_true(case_sensitive) ? Value(change_case(key.text(), Case::lower))
                                                   : key;
}

Value sorted(const Items& items, bool reverse, const Argument& case_sensitive,
             const Argument& path) {
  // Equal keys keep their order, even in reverse.
  std::multimap<Value, Value, std::function<bool(const Value&, const Value&)>> ordered(
      [=](const Value& a, const Value& b) { return reverse ? less(b, a) : less(a, b); });
  for (const Value& item : items) ordered.emplace(sort_key(item, case_sensitive, path), item);
  Items result;
  for (const auto& [key, item] : ordered) result.push_back(item);
  return Value(std::move(result));
}

Value filter_sort(const Value& value, const Arguments& given) {
  const auto bound = given.bind({"reverse", "case_sensitive", "attribute"});
  return sorted(iterate(value), is_true(bound[0]), bound[1], bound[2]);
}

Value filter_dictsort(const Value& value, const Arguments& given) {
  const auto bound = given.bind({"case_sensitive", "by", "reverse"});
  const std::string by = bound[1] ? bound[1]->text() : "key";
  HEDDLE_REQUIRE(by == "key" || by == "value", "dictsort: 'by' is neither 'key' nor 'value'");
  return sorted(items_of(value.dict()), is_true(bound[2]), bound[0],
                Value(std::int64_t{by == "value"}));
}

Value filter_unique(const Value& value, const Arguments& given) {
  const auto bound = given.bind({"case_sensitive", "attribute"});
  std::unordered_set<std::string> seen;
  Items items;
  for (const Value& item : iterate(value)) {
    if (seen.insert(hash_key(sort_key(item, bound[0], bound[1]))).second) items.push_back(item);
  }
  return Value(std::move(items), Type::generator);
}

template <bool kLargest>
Value filter_extreme(const Value& value, const Arguments& given) {
  const auto bound = given.bind({"case_sensitive", "attribute"});
  const Value ordered = sorted(iterate(value), kLargest, bound[0], bound[1]);
  return get_item(ordered, Value(std::int64_t{0}));
}

/// The arguments that remain for an inner filter or test after the first `skipped`.
Arguments after(const Arguments& given, std::ptrdiff_t skipped) {
  HEDDLE_REQUIRE(std::ssize(given.positional) >= skipped, "a filter's argument is missing");
  return {{given.positional.begin() + skipped, given.positional.end()}, given.keywords};
}

Value filter_map(const Value& value, const Arguments& given) {
  Items items = value.truth() ? iterate(value) : Items();
  std::size_t weight = 0;
  for (Value& item : items) {
    if (given.positional.empty()) {
      const auto bound = given.bind({"attribute", "default"}, 1);
      item = follow(item, bound[0], bound[1]);
    } else {
      if (given.positional[0].text() == "map") refuse("map('map')");
      item = apply_filter(given.positional[0].text(), item, after(given, 1));
    }
    require_room(weight += item.weight());
  }
  return Value(std::move(items), Type::generator);
}

template <bool kKeep, bool kByAttribute>
Value filter_select(const Value& value, const Arguments& given) {
  const Arguments test = after(given, kByAttribute ? 1 : 0);
  Items items;
  for (const Value& item : value.truth() ? iterate(value) : Items()) {
    const Value subject = kByAttribute ? follow(item, given.positional[0]) : item;
    const bool passes = test.positional.empty()
                            ? subject.truth()
                            : apply_test(test.positional[0].text(), subject, after(test, 1));
    if (passes == kKeep) items.push_back(item);
  }
  return Value(std::move(items), Type::generator);
}

Value filter_join(const Value& value, const Arguments& given) {
  const auto bound = given.bind({"d", "attribute"});
  Items items = iterate(value);
  for (Value& item : items) item = follow(item, bound[1]);
  return Value(join(items, bound[0] ? to_text(*bound[0]) : ""));
}

Value filter_default(const Value& value, const Arguments& given) {
  const auto bound = given.bind({"default_value", "boolean"});
  const bool missing = value.is(Type::undefined) || (is_true(bound[1]) && !value.truth());
  return missing ? bound[0].value_or(Value(std::string())) : value;
}

Value filter_tojson(const Value& value, const Arguments& given) {
  const auto bound = given.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.ensure_ascii = is_true(bound[0]), .sort_keys = is_true(bound[3])};
  if (is_given(bound[1])) {
    style.indent = indentation(*bound[1]);
    style.item_separator = ",";
  }
  if (is_given(bound[2])) {
    const Items separators = iterate(*bound[2]);
    HEDDLE_REQUIRE(separators.size() == 2, "tojson: 'separators' is not a pair");
    style.item_separator = separators[0].text();
    style.key_separator = separators[1].text();
  }
  return Value(to_json(value, style));
}

Value filter_trim(const Value& value, const Arguments& given) {
  return like(value, strip(to_text(value), given.bind({"chars"})[0], Side::both));
}

Value filter_replace(const Value& value, const Arguments& given) {
  const auto bound = given.bind({"old", "new", "count"}, 2);
  return Value(replace(to_text(value), to_text(*bound[0]), to_text(*bound[1]),
                       is_given(bound[2]) ? bound[2]->integer() : -1));
}

Value filter_indent(const Value& value, const Arguments& given) {
  const auto bound = given.bind({"width", "first", "blank"});
  const std::string margin = bound[0] ? indentation(*bound[0]) : "    ";
  std::string text = value.text() + "\n";
  for (const char* line_break :
       {"\r\n", "\r", "\v", "\f", "\x1c", "\x1d", "\x1e", "\u0085", "\u2028", "\u2029"}) {
    text = replace(text, line_break, "\n", -1);
  }
  text.pop_back();
  std::string result = is_true(bound[1]) ? margin : "";
  for (std::size_t i = 0; i < text.size(); ++i) {
    result += text[i];
    const bool blank_follows = i + 1 == text.size() || text[i + 1] == '\n';
    if (text[i] == '\n' && (!blank_follows || is_true(bound[2]))) result += margin;
    require_room(result.size());
  }
  return like(value, result);
}

Value filter_int(const Value& value, const Arguments& given) {
  Value fallback = given.bind({"default"})[0].value_or(Value(std::int64_t{0}));
  if (value.is(Type::undefined) || value.is_integral()) return Value(value.integer());
  if (value.is(Type::floating)) {
    if (!(std::fabs(value.number()) < 0x1p63)) refuse("an integer of more than 64 bits");
    return Value(static_cast<std::int64_t>(value.number()));
  }
  if (!value.is_text()) return fallback;
  const std::string text = strip(value.text(), {}, Side::both);
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && *end == '\0') return Value(number);
  refuse(fmt::format("`int` of the text {}", io::quote(text)));
}

std::optional<Value> filter_without_arguments(const std::string& name, const Value& value) {
  if (name == "length" || name == "count") return Value(length(value));
  if (name == "string") return like(value, to_text(value));
  if (name == "safe") return Value(to_text(value), Type::markup);
  if (name == "escape" || name == "e") {
    return value.is(Type::markup) ? value : Value(escape_html(to_text(value)), Type::markup);
  }
  if (name == "lower") return like(value, change_case(to_text(value), Case::lower));
  if (name == "upper") return like(value, change_case(to_text(value), Case::upper));
  if (name == "capitalize") return like(value, change_case(to_text(value), Case::capitalized));
  if (name == "list") return Value(iterate(value));
  if (name == "items") {
    return Value(value.is(Type::undefined) ? Items() : items_of(value.dict()), Type::generator);
  }
  if (name == "first" || name == "last") {
    if (name == "last" && value.is(Type::generator)) value.fail_as("a list");
    return get_item(value.is_indexed() ? value : Value(iterate(value)),
                    Value(std::int64_t{name == "first" ? 0 : -1}));
  }
  if (name == "reverse") {
    const Value backwards(std::int64_t{-1});
    if (value.is_text()) return get_slice(value, {}, {}, backwards);
    Items items = iterate(value);
    std::reverse(items.begin(), items.end());
    return Value(std::move(items), value.is(Type::generator) ? Type::list : Type::generator);
  }
  if (name == "abs") {
    if (value.is(Type::floating)) return Value(std::fabs(value.number()));
    return arithmetic("*", value, Value(std::int64_t{value.integer() < 0 ? -1 : 1}));
  }
  return std::nullopt;
}

}  // namespace

Value apply_filter(const std::string& name, const Value& value, const Arguments& arguments) {
  static const std::map<std::string_view, Value (*)(const Value&, const Arguments&)> kFilters{
      {"d", filter_default},
      {"default", filter_default},
      {"dictsort", filter_dictsort},
      {"indent", filter_indent},
      {"int", filter_int},
      {"join", filter_join},
      {"map", filter_map},
      {"max", filter_extreme<true>},
      {"min", filter_extreme<false>},
      {"reject", filter_select<false, false>},
      {"rejectattr", filter_select<false, true>},
      {"replace", filter_replace},
      {"select", filter_select<true, false>},
      {"selectattr", filter_select<true, true>},
      {"sort", filter_sort},
      {"tojson", filter_tojson},
      {"trim", filter_trim},
      {"unique", filter_unique}};
  if (const auto found = kFilters.find(name); found != kFilters.end()) {
    return found->second(value, arguments);
  }
  const auto result = filter_without_arguments(name, value);
  if (!result) refuse("the filter " + io::quote(name));
  arguments.bind({});
  return *result;
}

}  // namespace heddle::llm::jinja
