// Telling a chat model's reasoning and tool calls from the rest of its answer.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::llm {

struct ToolCall {
  /// New for each call, and of the form that the model's template wants.
  std::string id;
  std::string name;
  /// A JSON object.
  std::string arguments;
};

/// An answer, or what a piece of its text adds to it.
struct Reply {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> tool_calls;

  Reply& operator+=(const Reply& more);
};

/// Reads one answer as it comes, in time linear in its length. However the text is cut, the pieces
/// add up to the same. A call comes whole, and one that is malformed or unfinished comes as
/// content. Only markers, and the white space around reasoning and calls, are dropped.
///
/// Some models' markers are special tokens: generate with `skip_special_tokens` false.
class ReplyParser {
 public:
  /// `template_source` tells how the model writes, and `prompt` whether its reasoning has already
  /// been opened. `tools_json` is the array of tools that the template was given: calls are sought
  /// only where there are some. Throws `ValueError` where that is malformed.
  explicit ReplyParser(std::string_view template_source, std::string_view prompt = {},
                       std::string_view tools_json = {});
  /// A copy goes on from the same place, and shares the tools.
  ReplyParser(const ReplyParser& other);
  ReplyParser& operator=(const ReplyParser& other);
  ~ReplyParser();

  /// What `text` settles. What may yet turn out to be a marker or a call is held back.
  Reply push(std::string_view text);
  /// Ends the answer, and gives what was held back.
  Reply finish();

 private:
  class Reader;
  std::unique_ptr<Reader> reader_;
};

}  // namespace heddle::llm
