// A job's answers on their way from the engine.
#pragma once

#include <chrono>

#include "server/job.h"
#include "server/metrics.h"

namespace heddle::server {

/// What one answer has gained.
struct Delta {
  void append(Delta more);

  std::size_t index = 0;
  llm::Reply reply = {};
  /// Only where the job asks for log-probabilities, and without a stop token.
  std::vector<llm::Token> tokens = {};
  /// "stop", "length" or "tool_calls" at the end, and empty before it.
  std::string_view finish_reason = {};
};

struct Usage {
  /// A prompt counts once, however many answers it has.
  std::int64_t prompt_tokens = 0;
  std::int64_t cached_tokens = 0;
  std::int64_t completion_tokens = 0;
};

/// Dropping it cancels what is unfinished.
class Answers {
 public:
  using Clock = std::chrono::steady_clock;

  /// Submits the job, which arrived at `start`. It and the rest must outlive this.
  Answers(const Job& job, llm::Engine& engine, Metrics& metrics, Clock::time_point start,
          const RequireWanted& require_wanted);
  Answers(const Answers&) = delete;
  Answers& operator=(const Answers&) = delete;
  ~Answers();

  bool is_done() const { return unfinished_ == 0; }
  /// All that has come since the last call, so a caller that has fallen behind catches up at once.
  /// With nothing to give, it waits a short while. Throws what made an answer fail.
  std::vector<Delta> poll();
  /// Of the answers that have ended.
  const Usage& usage() const { return usage_; }

 private:
  struct Answer {
    llm::Request request;
    std::optional<llm::ReplyParser> parser;
    Clock::time_point last_time;
    std::int64_t token_count = 0;
    bool has_called = false;
    bool is_done = false;
  };

  void add_reply(Answer& answer, llm::Reply reply, Delta& delta) const;
  void add_token(Answer& answer, llm::Token token, Delta& delta);
  void end(Answer& answer, Delta& delta);

  const Job& job_;
  std::vector<std::int32_t> stop_ids_;
  Metrics& metrics_;
  std::vector<Answer> answers_;
  std::size_t unfinished_ = 0;
  bool has_failed_ = false;
  Usage usage_;
};

}  // namespace heddle::server
