#include "cli/messages.h"

#include "llm/unicode.h"

namespace heddle::cli {

io::OrderedJson new_conversation(const std::optional<std::string>& system) {
  io::OrderedJson messages = io::OrderedJson::array();
  if (!system) return messages;
  llm::require_utf8(*system, "--system");
  messages.push_back({{"role", "system"}, {"content", *system}});
  return messages;
}

io::OrderedJson user_message(const std::string& text, std::size_t images) {
  llm::require_utf8(text, "the message");
  io::OrderedJson parts(images, {{"type", "image"}});
  parts.push_back({{"type", "text"}, {"text", text}});
  return {{"role", "user"}, {"content", images == 0 ? io::OrderedJson(text) : parts}};
}

ChatPrompt chat_prompt(const io::OrderedJson& messages, const llm::ChatTemplate& chat,
                       const llm::Tokenizer& tokenizer) {
  ChatPrompt prompt;
  prompt.text = chat.render_json(io::OrderedJson{{"messages", messages}}.dump());
  // The template writes the BOS token itself, if the model wants one.
  prompt.ids = tokenizer.encode(prompt.text, false);
  return prompt;
}

}  // namespace heddle::cli
