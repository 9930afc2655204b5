// What the layer's parts ask of values.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <heddle/data/value.h>

namespace heddle::data {

using Kind = Value::Kind;

/// "an integer", "text" and so on.
std::string_view describe(const Value& value);

/// "'a', 'b'", cut short if there are many; or "none".
std::string list_names(const std::vector<std::string_view>& names);
std::vector<std::string_view> names_of(const Value::Fields& fields);
/// One that occurs twice.
std::optional<std::string_view> repeated_name(std::vector<std::string_view> names);

/// With reals for its integers, in lists too, where they are exact. A file's field that has reals
/// anywhere is read so, or its dtype would change from batch to batch.
Value with_reals(Value value);

}  // namespace heddle::data
