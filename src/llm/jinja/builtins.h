// What a template can call by name. An unknown filter or test throws `UnsupportedError`.
#pragma once

#include <optional>
#include <string>

#include "llm/jinja/value.h"

namespace heddle::llm::jinja {

/// `value | name(arguments)`.
Value apply_filter(const std::string& name, const Value& value, const Arguments& arguments);

/// `value is name(arguments)`.
bool apply_test(const std::string& name, const Value& value, const Arguments& arguments);

/// The method bound to `object`, where Python has one of this name. One that would change its
/// object is undefined, as in the sandbox that transformers uses.
std::optional<Value> find_method(const Value& object, const std::string& name);

/// `range`, `dict`, `raise_exception` and the like; undefined for any other name.
Value find_global(const std::string& name);

/// The dict that `dict(arguments)` makes.
Dict make_dict(const Arguments& arguments);

/// A dict's (key, value) tuples.
Items items_of(const Dict& dict);

}  // namespace heddle::llm::jinja
