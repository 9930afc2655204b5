#pragma once

#include "io/ordered_json.h"

namespace heddle::llm::reply {

/// Goes on with a message's content, where either may be a string or parts.
void append_content(io::OrderedJson& content, const io::OrderedJson& more);

/// For a template that knows nothing of tools: describes them in the system message, and writes the
/// calls and their results as text, all in Hermes's format.
io::OrderedJson spell_out_tools(io::OrderedJson messages, const io::OrderedJson& tools);

}  // namespace heddle::llm::reply
