// JSON whose members keep their order, as prompts and schemas need.
#pragma once

#include "io/json.h"

namespace heddle::io {

/// Finding or adding a member looks at all the others.
using OrderedJson = nlohmann::ordered_json;

/// Takes linear time, where the library's own parser is quadratic in an object's members. Throws
/// `ValueError` for malformed text, and for nesting deeper than `max_depth`.
OrderedJson parse_ordered_json(std::string_view text, int max_depth = kMaxJsonDepth);

/// The member `key`, or null where it is absent or JSON's null, or `object` is no object.
const OrderedJson* find_member(const OrderedJson& object, const char* key);

}  // namespace heddle::io
