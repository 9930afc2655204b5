#include "server/answers.h"

#include <algorithm>

namespace heddle::server {
namespace {

/// The longest that a hang-up, or a token of another of the job's answers, goes unnoticed.
constexpr std::chrono::milliseconds kPollTime{25};

}  // namespace

void Delta::append(Delta more) {
  reply += more.reply;
  std::ranges::move(more.tokens, std::back_inserter(tokens));
  finish_reason = more.finish_reason;
}

Answers::Answers(const Job& job, llm::Engine& engine, Metrics& metrics, Clock::time_point start,
                 const RequireWanted& require_wanted)
    : job_(job), stop_ids_(job.options.stop_ids), metrics_(metrics) {
  if (!job.options.ignore_eos)
    std::ranges::copy(engine.model().info().stop_ids, std::back_inserter(stop_ids_));
  answers_.reserve(job.answer_count());
  std::vector<llm::GenerateOptions> options(job.answers_each, job.options);
  for (std::size_t i = 0; job.options.seed && i < options.size(); ++i)
    options[i].seed = *job.options.seed + i;
  for (const llm::Prompt& prompt : job.prompts) {
    require_wanted();
    for (llm::Request& request : engine.submit_several(prompt, options))
      answers_.push_back({std::move(request), job.parser, start});
  }
  unfinished_ = answers_.size();
}

Answers::~Answers() {
  for (; unfinished_ > 0; --unfinished_) metrics_.count_answer(has_failed_ ? "error" : "cancelled");
}

std::vector<Delta> Answers::poll() {
  // Answers that run together get their tokens in the same step, so it is enough to wait for one.
  std::ranges::find(answers_, false, &Answer::is_done)->request.wait_for_token(kPollTime);
  std::vector<Delta> deltas;
  has_failed_ = true;
  for (std::size_t i = 0; i < answers_.size(); ++i) {
    Answer& answer = answers_[i];
    Delta delta{i};
    while (!answer.is_done && answer.request.wait_for_token(std::chrono::seconds(0))) {
      std::optional<llm::Token> token = answer.request.next();
      if (token) add_token(answer, std::move(*token), delta);
      if (!token || (job_.single_call && answer.has_called)) end(answer, delta);
    }
    const llm::Reply& reply = delta.reply;
    if (!reply.content.empty() || !reply.reasoning.empty() || !reply.tool_calls.empty() ||
        !delta.tokens.empty() || !delta.finish_reason.empty())
      deltas.push_back(std::move(delta));
  }
  has_failed_ = false;
  return deltas;
}

void Answers::add_reply(Answer& answer, llm::Reply reply, Delta& delta) const {
  std::erase_if(reply.tool_calls, [&](const llm::ToolCall& call) {
    return job_.listed_tools && !job_.listed_tools->contains(call.name);
  });
  answer.has_called |= !reply.tool_calls.empty();
  delta.reply += reply;
}

void Answers::add_token(Answer& answer, llm::Token token, Delta& delta) {
  const Clock::time_point now = Clock::now();
  (answer.token_count++ == 0 ? metrics_.first_token : metrics_.between_tokens)
      .observe(std::chrono::duration<double>(now - std::exchange(answer.last_time, now)).count());
  if (answer.parser) {
    add_reply(answer, answer.parser->push(token.text), delta);
  } else {
    delta.reply.content += token.text;
  }
  if (job_.options.logprobs && std::ranges::find(stop_ids_, token.id) == stop_ids_.end())
    delta.tokens.push_back(std::move(token));
}

void Answers::end(Answer& answer, Delta& delta) {
  const bool is_cut = job_.single_call && answer.has_called;
  if (is_cut) {
    answer.request.cancel();
    delta.reply.tool_calls.resize(1);
  } else if (answer.parser) {
    add_reply(answer, answer.parser->finish(), delta);
  }
  const llm::Generation generation = answer.request.result();
  if (!is_cut && generation.finish_reason == llm::FinishReason::length) {
    delta.finish_reason = "length";
  } else {
    delta.finish_reason = answer.has_called ? "tool_calls" : "stop";
  }
  if (delta.index % job_.answers_each == 0) {
    usage_.prompt_tokens += generation.prompt_tokens;
    usage_.cached_tokens += generation.cached_tokens;
  }
  usage_.completion_tokens += answer.token_count;
  answer.is_done = true;
  --unfinished_;
  metrics_.count_answer(delta.finish_reason);
}

}  // namespace heddle::server
