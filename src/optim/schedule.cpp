#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/fail.h"
#include "optim/rules.h"

namespace heddle::optim {
namespace {

// One formula serves the host and the device.
double within(double x, double low, double high) { return std::clamp(x, low, high); }
Tensor within(const Tensor& x, double low, double high) { return clamp(x, low, high); }

double whole_periods(double x, double period) { return std::floor(x / period); }
Tensor whole_periods(const Tensor& x, double period) { return floor_divide(x, period); }

}  // namespace

LrSchedule LrSchedule::make(Kind kind, std::int64_t steps, double factor) {
  HEDDLE_REQUIRE(steps > 0, "LrSchedule: it needs 1 step or more, not {}", steps);
  HEDDLE_REQUIRE(std::isfinite(factor) && factor >= 0,
                 "LrSchedule: the factor is {}, and must be finite and 0 or more", factor);
  LrSchedule schedule;
  schedule.kind_ = kind;
  schedule.steps_ = steps;
  schedule.factor_ = factor;
  return schedule;
}

LrSchedule LrSchedule::step(std::int64_t period, double gamma) {
  HEDDLE_REQUIRE(gamma > 0, "LrSchedule: gamma is {}, and must be above 0", gamma);
  return make(Kind::step, period, gamma);
}

LrSchedule LrSchedule::linear(std::int64_t steps, double end) {
  return make(Kind::linear, steps, end);
}

LrSchedule LrSchedule::cosine(std::int64_t steps, double end) {
  return make(Kind::cosine, steps, end);
}

LrSchedule LrSchedule::with_warmup(std::int64_t steps) const {
  HEDDLE_REQUIRE(steps >= 0, "LrSchedule: a warm-up cannot have {} steps", steps);
  LrSchedule schedule = *this;
  schedule.warmup_ = steps;
  return schedule;
}

template <class T>
T LrSchedule::evaluate(const T& steps_taken) const {
  using std::cos;
  using std::exp;
  const auto warmup = static_cast<double>(warmup_);
  const auto steps = static_cast<double>(steps_);
  T rising = within((steps_taken + 1) / std::max(warmup, 1.0), 0, 1);
  const T since = within(steps_taken - warmup, 0, INFINITY);
  if (kind_ == Kind::constant) return rising;
  if (kind_ == Kind::step) return rising * exp(whole_periods(since, steps) * std::log(factor_));
  const T done = within(since / steps, 0, 1);
  const T left = kind_ == Kind::linear ? 1 - done : (1 + cos(done * std::numbers::pi)) / 2;
  return rising * (factor_ + (1 - factor_) * left);
}

double LrSchedule::at(std::int64_t steps_taken) const {
  return evaluate(static_cast<double>(steps_taken));
}

Tensor LrSchedule::at(const Tensor& steps_taken) const { return evaluate(steps_taken); }

std::vector<double> ScheduleCodec::encode(const LrSchedule& schedule) {
  return {static_cast<double>(schedule.kind_), static_cast<double>(schedule.steps_),
          schedule.factor_, static_cast<double>(schedule.warmup_)};
}

LrSchedule ScheduleCodec::decode(const std::vector<double>& numbers) {
  const auto whole = [&](std::size_t place, double most) {
    const double number = numbers.at(place);
    HEDDLE_REQUIRE(number >= 0 && number <= most, "load_state_dict: the schedule is damaged");
    return static_cast<std::int64_t>(number);
  };
  using Kind = LrSchedule::Kind;
  const auto kind = static_cast<Kind>(whole(0, static_cast<double>(Kind::cosine)));
  return LrSchedule::make(kind, whole(1, 0x1p62), numbers.at(2)).with_warmup(whole(3, 0x1p62));
}

}  // namespace heddle::optim
