// Python's operators, with Jinja's rules for undefined values.
#pragma once

#include <string_view>

#include "llm/jinja/value.h"

namespace heddle::llm::jinja {

bool equal(const Value& a, const Value& b);
bool less(const Value& a, const Value& b);

/// `op` is one of ==, !=, <, <=, >, >=, "in" and "not in".
bool compare(std::string_view op, const Value& a, const Value& b);

/// `op` is one of +, -, *, /, //, %, ** and ~.
Value arithmetic(std::string_view op, const Value& a, const Value& b);

std::int64_t length(const Value& value);

/// What a `for` loop visits.
Items iterate(const Value& value);

/// `object.name`: a method, else an item, else undefined.
Value get_attribute(const Value& object, const std::string& name);

/// `object[key]`: an item, else a method, else undefined.
Value get_item(const Value& object, const Value& key);

/// `object[start:stop:step]`, with none for a part that is left out.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace heddle::llm::jinja
