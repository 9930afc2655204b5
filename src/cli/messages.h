// From what a user typed to a chat model's prompt.
#pragma once

#include <heddle/llm.h>

#include "io/ordered_json.h"

namespace heddle::cli {

/// A list of messages, empty or with the system's.
io::OrderedJson new_conversation(const std::optional<std::string>& system);

/// The images come before the text.
io::OrderedJson user_message(const std::string& text, std::size_t images);

struct ChatPrompt {
  std::string text;
  std::vector<std::int32_t> ids;
};

ChatPrompt chat_prompt(const io::OrderedJson& messages, const llm::ChatTemplate& chat,
                       const llm::Tokenizer& tokenizer);

}  // namespace heddle::cli
