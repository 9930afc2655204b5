// Finding where a tool call ends, and reading it once it is whole.
#pragma once

#include <heddle/llm/reply.h>

#include "llm/reply/format.h"

namespace heddle::llm::reply {

/// Follows the strings and brackets of JSON, one byte at a time, without checking it.
struct JsonNesting {
  void push(char c);

  std::int64_t depth = 0;
  bool in_string = false;
  bool escaped = false;
};

/// The text after a call's opening marker.
class CallText {
 public:
  explicit CallText(CallFormat format) : format_(format) {}

  /// Whether `c` is the last byte: of the call, or of what can no longer be one.
  bool push(char c);
  const std::string& text() const { return text_; }
  /// Without ids. None where the text is malformed.
  std::vector<ToolCall> read(const ToolSchemas& tools) const;

 private:
  bool ends_json(char c);

  CallFormat format_;
  std::string text_;
  JsonNesting nesting_;
  bool has_words_ = false;
  /// In the JSON that ends the call, or in an XML parameter.
  bool in_value_ = false;
};

}  // namespace heddle::llm::reply
