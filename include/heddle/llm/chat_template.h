#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::llm {

struct Message {
  /// "system", "user", "assistant", or another that the model knows.
  std::string role;
  std::string content;
};

/// Renders a Jinja template as transformers does. `context_json` is a JSON object of the variables,
/// whose key order is kept. Throws `UnsupportedError` for Jinja that Heddle lacks, and `ValueError`
/// where the template is malformed, raises an error or passes a limit.
std::string render_chat_template(std::string_view source, std::string_view context_json);

/// A model's own way of writing a conversation as a prompt. Threads may share one.
class ChatTemplate {
 public:
  /// Reads the template and the special tokens of a hub name, a folder or a GGUF file. Gives
  /// nothing for a model without a template.
  static std::optional<ChatTemplate> from_model(const std::string& model);

  /// `add_generation_prompt` ends the text with the opening of the assistant's turn. The text holds
  /// every special token that the model wants: encode it with `add_special_tokens` false.
  std::string render(const std::vector<Message>& messages, bool add_generation_prompt = true) const;
  /// The same from a JSON object of variables: `messages`, which may have content parts and tool
  /// calls, and any others, such as `tools` and `enable_thinking`. Unless it says otherwise, the
  /// special tokens are the model's and `add_generation_prompt` is true.
  std::string render_json(std::string_view context_json) const;

  /// The Jinja text. A model may have a second, named "tool_use", for conversations with tools.
  const std::string& source(bool with_tools = false) const;

 private:
  struct Parsed;
  explicit ChatTemplate(std::shared_ptr<const Parsed> parsed);

  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace heddle::llm
