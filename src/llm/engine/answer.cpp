#include "llm/engine/answer.h"

#include <algorithm>

namespace heddle::llm {
namespace {

template <class Test>
bool wait_a_while(std::condition_variable& event, std::unique_lock<std::mutex>& lock,
                  std::chrono::duration<double> time, const Test& holds) {
  // An endless time would overflow the clock.
  const std::chrono::duration<double> year = std::chrono::years(1);
  return time.count() > 0 ? event.wait_for(lock, std::min(time, year), holds) : holds();
}

}  // namespace

std::optional<Token> Answer::next() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return is_ready(); });
  if (unread_.empty()) {
    if (error_) std::rethrow_exception(error_);
    return std::nullopt;
  }
  Token token = std::move(unread_.front());
  unread_.pop_front();
  return token;
}

bool Answer::has_token() const {
  const std::scoped_lock lock(mutex_);
  return !unread_.empty();
}

bool Answer::wait_for_token(std::chrono::duration<double> time) const {
  std::unique_lock lock(mutex_);
  return wait_a_while(changed_, lock, time, [&] { return is_ready(); });
}

bool Answer::wait_for_end(std::chrono::duration<double> time) const {
  std::unique_lock lock(mutex_);
  return wait_a_while(finished_, lock, time, [&] { return ended_; });
}

void Answer::wake(bool has_ended) const {
  changed_.notify_all();
  if (has_ended) finished_.notify_all();
}

Generation Answer::result() const {
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [&] { return ended_; });
  if (error_) std::rethrow_exception(error_);
  return whole_;
}

void Answer::set_prompt(std::int64_t tokens, std::int64_t cached) {
  const std::scoped_lock lock(mutex_);
  whole_.prompt_tokens = tokens;
  whole_.cached_tokens = cached;
}

void Answer::push(Token token, bool has_logprob, std::optional<FinishReason> reason) {
  {
    const std::scoped_lock lock(mutex_);
    const double elapsed = std::chrono::duration<double>(Clock::now() - asked_).count();
    if (whole_.token_ids.empty()) whole_.prefill_seconds = elapsed;
    whole_.decode_seconds = elapsed - whole_.prefill_seconds;
    whole_.token_ids.push_back(token.id);
    whole_.text += token.text;
    if (has_logprob) whole_.logprobs.push_back(token.logprob);
    unread_.push_back(std::move(token));
    whole_.finish_reason = reason.value_or(whole_.finish_reason);
    ended_ = reason.has_value();
  }
  wake(reason.has_value());
}

void Answer::finish(FinishReason reason) {
  {
    const std::scoped_lock lock(mutex_);
    whole_.finish_reason = reason;
    ended_ = true;
  }
  wake(true);
}

void Answer::fail(std::exception_ptr error) {
  {
    const std::scoped_lock lock(mutex_);
    error_ = std::move(error);
    ended_ = true;
  }
  wake(true);
}

}  // namespace heddle::llm
