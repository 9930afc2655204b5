// From a row's messages to those that the server would give the chat template.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <heddle/llm/chat_template.h>

#include "llm/finetune/rows.h"

namespace heddle::llm::tuning {

/// The member `key`, which must be text that is not blank.
const std::string& required_text(const Json& object, const char* key);

class Conversation {
 public:
  /// The row has `messages`, or `prompt` and `completion`. Throws `ValueError`.
  Conversation(const Json& row, const ChatTemplate& chat, const std::optional<std::string>& system);

  /// The places of the assistant's messages that are to be learned. There is at least one.
  const std::vector<std::size_t>& answers() const { return answers_; }
  const Json& message(std::size_t place) const { return messages_[place]; }

  struct Turn {
    std::string prompt;
    /// With whatever the template writes after it.
    std::string answer;
  };
  /// Throws `ValueError` unless the template writes the whole answer, as a continuation of its
  /// prompt.
  Turn render(std::size_t place) const;

 private:
  Json range(std::size_t first, std::size_t end) const;
  std::string render_messages(Json messages, bool prompts) const;
  /// `whole` ends with the answer at `place`.
  Turn split(std::size_t place, const std::string& whole) const;
  void require_written(std::size_t place, const char* key, const std::string& whole) const;

  const ChatTemplate& chat_;
  Json variables_ = Json::object();
  Json messages_ = Json::array();
  std::vector<std::size_t> answers_;
};

}  // namespace heddle::llm::tuning
