#include <algorithm>

#include "base/fail.h"
#include "llm/jinja/builtins.h"
#include "llm/jinja/operators.h"
#include "llm/jinja/strings.h"

namespace heddle::llm::jinja {
namespace {

// Every name that Python has is listed, because an attribute that exists is true and hides an item.
constexpr std::string_view kStringMethods =
    " capitalize casefold center count encode endswith expandtabs find format format_map index"
    " isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace"
    " istitle isupper join ljust lower lstrip maketrans partition removeprefix removesuffix replace"
    " rfind rindex rjust rpartition rsplit rstrip split splitlines startswith strip swapcase title"
    " translate upper zfill ";
constexpr std::string_view kDictMethods = " copy fromkeys get items keys values ";
constexpr std::string_view kDictMutators = " clear pop popitem setdefault update ";
constexpr std::string_view kListMethods = " copy count index ";
constexpr std::string_view kListMutators = " append clear extend insert pop remove reverse sort ";
constexpr std::string_view kOtherAttributes = " real imag numerator denominator start stop step ";

bool is_listed(std::string_view list, const std::string& name) {
  return name.find(' ') == name.npos && list.find(" " + name + " ") != list.npos;
}

bool has_affix(const std::string& text, const Value& affixes, bool at_start) {
  return std::ranges::any_of(
      affixes.is(Type::tuple) ? affixes.items() : Items{affixes}, [&](const Value& affix) {
        return at_start ? text.starts_with(affix.text()) : text.ends_with(affix.text());
      });
}

Value call_string_method(const std::string& text, const std::string& name, const Arguments& given) {
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    const Side side = name == "strip" ? Side::both : name == "lstrip" ? Side::start : Side::end;
    return Value(strip(text, given.bind({"chars"})[0], side));
  }
  if (name == "startswith" || name == "endswith") {
    return Value(has_affix(text, *given.bind({"affix"}, 1)[0], name == "startswith"));
  }
  if (name == "split") {
    const auto bound = given.bind({"sep", "maxsplit"});
    return Value(split(text, bound[0], bound[1] ? bound[1]->integer() : -1));
  }
  if (name == "replace") {
    const auto bound = given.bind({"old", "new", "count"}, 2);
    return Value(
        replace(text, bound[0]->text(), bound[1]->text(), bound[2] ? bound[2]->integer() : -1));
  }
  if (name == "lower" || name == "upper" || name == "capitalize") {
    return apply_filter(name, Value(text), given);
  }
  if (name == "find") {
    const std::size_t at = find_text(text, given.bind({"sub"}, 1)[0]->text());
    return Value(at == text.npos ? -1 : character_count({text.data(), at}));
  }
  if (name == "join") {
    const Items parts = iterate(*given.bind({"iterable"}, 1)[0]);
    for (const Value& part : parts) {
      if (!part.is_text()) part.fail_as("a string");
    }
    return Value(join(parts, text));
  }
  refuse(fmt::format("the string method '{}'", name));
}

Value call_dict_method(const Dict& dict, const std::string& name, const Arguments& given) {
  if (name == "get") {
    const auto bound = given.bind({"key", "default"}, 1);
    const Value* found = dict.find(*bound[0]);
    return found != nullptr ? *found : bound[1].value_or(Value());
  }
  if (name == "copy" || name == "fromkeys") refuse(fmt::format("the dict method '{}'", name));
  given.bind({});
  if (name == "items") return Value(items_of(dict), Type::view);
  Items items;
  for (const auto& [key, value] : dict.entries()) items.push_back(name == "keys" ? key : value);
  return Value(std::move(items), Type::view);
}

}  // namespace

std::optional<Value> find_method(const Value& object, const std::string& name) {
  if ((object.is(Type::dict) && is_listed(kDictMutators, name)) ||
      (object.is(Type::list) && is_listed(kListMutators, name))) {
    return Value::undefined(fmt::format("a template may not change a value with '{}'", name));
  }
  if (object.is(Type::string) && is_listed(kStringMethods, name)) {
    return Value::function(
        [=](const Arguments& given) { return call_string_method(object.text(), name, given); },
        object);
  }
  if (object.is(Type::dict) && is_listed(kDictMethods, name)) {
    return Value::function(
        [=](const Arguments& given) { return call_dict_method(object.dict(), name, given); },
        object);
  }
  if ((object.is(Type::markup) && is_listed(kStringMethods, name)) ||
      (object.is_indexed() && is_listed(kListMethods, name)) ||
      ((object.is_number() || object.is(Type::range)) && is_listed(kOtherAttributes, name)) ||
      (object.is(Type::object) && name.starts_with('_'))) {
    refuse(fmt::format("the attribute '{}' of this value", name.substr(0, name.find('\n'))));
  }
  return std::nullopt;
}

Items items_of(const Dict& dict) {
  Items items;
  for (const auto& [key, value] : dict.entries())
    items.emplace_back(Items{key, value}, Type::tuple);
  return items;
}

}  // namespace heddle::llm::jinja
