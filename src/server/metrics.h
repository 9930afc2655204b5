// What /metrics shows. Any thread may count.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include <heddle/llm/engine.h>

namespace heddle::server {

class TimeHistogram {
 public:
  void observe(double seconds);
  /// Its samples, in Prometheus's text format.
  std::string render(std::string_view name) const;

 private:
  static constexpr std::array kBounds{0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.025,
                                      0.05,  0.075,  0.1,   0.25,   0.5,  1.0,   2.5,
                                      5.0,   10.0,   30.0,  60.0,   300.0};

  std::array<std::atomic<std::int64_t>, kBounds.size() + 1> counts_{};
  std::atomic<double> sum_ = 0;
};

class Metrics {
 public:
  /// `route` must be one of a few, and never a client's text.
  void count_response(std::string_view route, int status);
  void count_answer(std::string_view finish_reason);

  /// In Prometheus's text format.
  std::string render(const llm::EngineStats& engine, std::int64_t queued,
                     std::int64_t max_queue) const;

  TimeHistogram first_token;
  TimeHistogram between_tokens;

 private:
  mutable std::mutex mutex_;
  // By their labels.
  std::map<std::string, std::int64_t> responses_;
  std::map<std::string, std::int64_t> answers_;
};

}  // namespace heddle::server
