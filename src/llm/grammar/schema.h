#pragma once

#include "llm/grammar/graph.h"

namespace heddle::llm::grammar {

/// JSON texts that fit a JSON schema. Throws `ValueError`, or `UnsupportedError` naming a keyword.
NodeId add_schema(Builder& builder, std::string_view schema_json);

}  // namespace heddle::llm::grammar
