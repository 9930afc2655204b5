// Answers as OpenAI's API writes them: whole, or as server-sent events.
#pragma once

#include "server/answers.h"

namespace heddle::server {

/// For one response, which is a chat completion if the job has a parser. The job and the setup
/// must outlive it.
class Wire {
 public:
  Wire(const Job& job, const Setup& setup);

  /// `answers` holds the whole of each.
  std::string whole(std::vector<Delta> answers, const Usage& usage);

  /// The events that come before any token.
  std::string opening();
  void append_events(const Delta& delta, std::string& out);
  std::string closing(const Usage& usage) const;
  static std::string failure(const ApiError& error);

 private:
  /// What has been sent of an answer.
  struct Progress {
    std::size_t calls = 0;
    std::size_t characters = 0;
  };

  void append_event(const Json& choice, std::string& out) const;
  Json text_choice(const Delta& delta);
  Json chat_logprobs(const Delta& delta) const;
  Json text_logprobs(const Delta& delta);
  std::string token_text(std::int32_t id) const;

  const Job& job_;
  const llm::Tokenizer& tokenizer_;
  /// The response's text up to its choices, which every event repeats.
  std::string head_;
  std::vector<Progress> progress_;
};

}  // namespace heddle::server
