#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>

#include <heddle/llm/generation.h>

namespace heddle::llm {

/// Carries one request's tokens from the scheduler's thread to the caller's. The scheduler never
/// waits for the caller.
class Answer {
 public:
  // For the caller; see `Request`.

  std::optional<Token> next();
  bool has_token() const;
  bool wait_for_token(std::chrono::duration<double> time) const;
  bool wait_for_end(std::chrono::duration<double> time) const;
  Generation result() const;
  void cancel() { cancelled_ = true; }

  // For the scheduler.

  bool is_cancelled() const { return cancelled_; }
  void set_prompt(std::int64_t tokens, std::int64_t cached);
  /// With a reason, it is the last.
  void push(Token token, bool has_logprob, std::optional<FinishReason> reason);
  void finish(FinishReason reason);
  void fail(std::exception_ptr error);

 private:
  using Clock = std::chrono::steady_clock;

  bool is_ready() const { return ended_ || !unread_.empty(); }
  void wake(bool has_ended) const;

  const Clock::time_point asked_ = Clock::now();
  std::atomic<bool> cancelled_ = false;
  mutable std::mutex mutex_;
  // Two, so that a caller who waits only for the end sleeps through the tokens.
  mutable std::condition_variable changed_;
  mutable std::condition_variable finished_;
  std::deque<Token> unread_;
  Generation whole_;
  bool ended_ = false;
  std::exception_ptr error_;
};

}  // namespace heddle::llm
