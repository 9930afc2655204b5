#include <array>
#include <ctime>

#include "base/fail.h"
#include "llm/jinja/builtins.h"
#include "llm/jinja/clock.h"
#include "llm/jinja/limits.h"
#include "llm/jinja/printing.h"
#include "llm/jinja/strings.h"
#include "llm/unicode.h"

namespace heddle::llm::jinja {
namespace {

Value range(const Arguments& arguments) {
  const auto bound = arguments.bind({"start", "stop", "step"}, 1);
  const std::int64_t stop = bound[bound[1] ? 1 : 0]->integer();
  const std::int64_t step = bound[2] ? bound[2]->integer() : 1;
  HEDDLE_REQUIRE(step != 0, "range: the step is zero");
  Items items;
  for (std::int64_t i = bound[1] ? bound[0]->integer() : 0; step > 0 ? i < stop : i > stop;) {
    HEDDLE_REQUIRE(items.size() < kMaxRange, "range: more than {} items", kMaxRange);
    items.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value(std::move(items), Type::range);
}

Value raise_exception(const Arguments& arguments) {
  fail("{}", replace(to_text(*arguments.bind({"message"}, 1)[0]), "\n", " ", -1));
}

Value strftime_now(const Arguments& arguments) {
  const std::string format = arguments.bind({"format"}, 1)[0]->text();
  // Python gives these meanings of its own, or they need a time zone.
  for (const char* directive : {"%f", "%z", "%Z", "%:", "%s"}) {
    if (format.find(directive) != format.npos) refuse(fmt::format("'{}' in a date", directive));
  }
  const std::time_t now = clock_reading();
  std::tm local{};
  gmtime_r(&now, &local);
  std::array<char, 1024> text{};
  const std::size_t size = std::strftime(text.data(), text.size(), format.c_str(), &local);
  HEDDLE_REQUIRE(size > 0 || format.empty(), "strftime_now: the date is too long");
  require_utf8({text.data(), size}, "strftime_now");
  return Value(std::string(text.data(), size));
}

}  // namespace

Dict make_dict(const Arguments& arguments) {
  HEDDLE_REQUIRE(arguments.positional.size() <= 1, "expected at most one dict and then keywords");
  Dict dict = arguments.positional.empty() ? Dict() : arguments.positional[0].dict();
  for (const auto& [name, value] : arguments.keywords) dict.set(name, value);
  return dict;
}

Value find_global(const std::string& name) {
  if (name == "range") return Value::function(range);
  if (name == "raise_exception") return Value::function(raise_exception);
  if (name == "strftime_now") return Value::function(strftime_now);
  if (name == "dict") {
    return Value::function([](const Arguments& arguments) { return Value(make_dict(arguments)); });
  }
  if (name == "namespace") {
    return Value::function(
        [](const Arguments& arguments) { return Value(make_dict(arguments), Type::object); });
  }
  for (const char* lacking :
       {"cycler", "joiner", "lipsum", "self", "varargs", "kwargs", "caller"}) {
    if (name == lacking) refuse(fmt::format("'{}'", name));
  }
  return Value::undefined(fmt::format("'{}' is undefined", name));
}

}  // namespace heddle::llm::jinja
