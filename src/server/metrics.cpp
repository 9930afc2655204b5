#include "server/metrics.h"

#include <fmt/format.h>

#include <algorithm>

namespace heddle::server {

void TimeHistogram::observe(double seconds) {
  ++counts_[std::ranges::lower_bound(kBounds, seconds) - kBounds.begin()];
  sum_ += seconds;
}

std::string TimeHistogram::render(std::string_view name) const {
  std::string text;
  std::int64_t total = 0;
  for (std::size_t i = 0; i < counts_.size(); ++i) {
    total += counts_[i];
    const std::string bound = i < kBounds.size() ? fmt::to_string(kBounds[i]) : "+Inf";
    text += fmt::format("{}_bucket{{le=\"{}\"}} {}\n", name, bound, total);
  }
  return text + fmt::format("{0}_sum {1}\n{0}_count {2}\n", name, sum_.load(), total);
}

void Metrics::count_response(std::string_view route, int status) {
  const std::lock_guard lock(mutex_);
  ++responses_[fmt::format(R"({{route="{}",status="{}"}})", route, status)];
}

void Metrics::count_answer(std::string_view finish_reason) {
  const std::lock_guard lock(mutex_);
  ++answers_[fmt::format(R"({{finish_reason="{}"}})", finish_reason)];
}

std::string Metrics::render(const llm::EngineStats& engine, std::int64_t queued,
                            std::int64_t max_queue) const {
  std::string text;
  const auto declare = [&](std::string_view name, std::string_view type, std::string_view help) {
    text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
  };
  const auto add = [&](std::string_view name, std::string_view help,
                       const std::map<std::string, std::int64_t>& samples) {
    declare(name, name.ends_with("_total") ? "counter" : "gauge", help);
    for (const auto& [labels, value] : samples)
      text += fmt::format("{}{} {}\n", name, labels, value);
  };
  const auto add_one = [&](std::string_view name, std::string_view help, std::int64_t value) {
    add(name, help, {{"", value}});
  };
  const auto add_times = [&](std::string_view name, std::string_view help,
                             const TimeHistogram& times) {
    declare(name, "histogram", help);
    text += times.render(name);
  };
  add_one("heddle_queue_length", "Answers accepted and not yet sent.", queued);
  add_one("heddle_queue_limit", "The length at which requests get 429.", max_queue);
  add_one("heddle_sequences_running", "Answers in the batch.", engine.running);
  add_one("heddle_sequences_waiting", "Answers waiting to join the batch.", engine.waiting);
  add_one("heddle_cache_pages", "Pages of keys and values.", engine.total_pages);
  add_one("heddle_cache_free_pages", "Pages that no answer holds.", engine.free_pages);
  add_one("heddle_steps_total", "Steps of the model.", engine.steps);
  add_one("heddle_prompt_tokens_total", "Tokens of prompts.", engine.prompt_tokens);
  add_one("heddle_cached_tokens_total", "Tokens of prompts that were found in the cache.",
          engine.cached_tokens);
  add_one("heddle_generated_tokens_total", "Tokens of answers.", engine.generated_tokens);
  add_one("heddle_preemptions_total", "Times that an answer lost its pages to others.",
          engine.preemptions);
  add_times("heddle_time_to_first_token_seconds", "From a request to an answer's first token.",
            first_token);
  add_times("heddle_time_between_tokens_seconds", "From each token to the next.", between_tokens);
  const std::lock_guard lock(mutex_);
  add("heddle_responses_total", "HTTP responses.", responses_);
  add("heddle_answers_total", "Answers that have ended.", answers_);
  return text;
}

}  // namespace heddle::server
