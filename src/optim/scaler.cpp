#include <algorithm>
#include <atomic>
#include <limits>

#include "optim/entries.h"
#include "optim/gradients.h"
#include "optim/state.h"
#include "runtime/no_capture.h"

namespace heddle::optim {
namespace {

// What the steps since the last update have met. The greatest counts.
constexpr int kNoStep = 0;
constexpr int kClean = 1;
constexpr int kOverflow = 2;

constexpr float kLeastScale = std::numeric_limits<float>::min();
constexpr float kMostScale = std::numeric_limits<float>::max();

void require_scale(const char* operation, double scale) {
  HEDDLE_REQUIRE(scale >= kLeastScale && scale <= kMostScale,
                 "{}: the scale is {}, and must be positive and finite in f32", operation, scale);
}

template <class T>
Tensor number_on(const Device& device, T value) {
  return tensor({value}, {.device = device}).view(Shape{});
}

}  // namespace

std::uint64_t next_moment() {
  static std::atomic<std::uint64_t> count = 0;
  return ++count;
}

GradScaler::GradScaler(const Device& device, const ScalerOptions& options) : options_(options) {
  runtime::require_no_capture("GradScaler", "make it before");
  require_scale("GradScaler", options.init_scale);
  HEDDLE_REQUIRE(
      options.growth_factor > 1 && options.backoff_factor > 0 && options.backoff_factor < 1 &&
          options.growth_interval > 0,
      "GradScaler: it needs a growth factor above 1, a backoff factor between 0 and 1 and "
      "a positive interval, not {}, {} and {}",
      options.growth_factor, options.backoff_factor, options.growth_interval);
  scale_ = number_on(device, static_cast<float>(options.init_scale));
  clean_steps_ = number_on(device, 0);
  outcome_ = number_on(device, kNoStep);
}

Tensor GradScaler::scale(const Tensor& loss) const {
  return (loss.dtype() == DType::f64 ? loss : loss.to(DType::f32)) * scale_.clone();
}

void GradScaler::note(const Tensor& overflows) const {
  outcome_.copy_(maximum(outcome_, where(overflows, kOverflow, kClean)));
}

void GradScaler::unscale_(Optimizer& optimizer) {
  HEDDLE_REQUIRE(std::ranges::count(unscaled_, optimizer.state_.get()) == 0,
                 "unscale_: these gradients have been unscaled already");
  const std::vector<Tensor> parameters = optimizer.state_->parameters();
  for (const Tensor& parameter : parameters) {
    HEDDLE_REQUIRE(parameter.dtype() != DType::f16 || !parameter.grad().defined(),
                   "unscale_: gradients in f16 would underflow; use the optimizer's max_grad_norm "
                   "and grad_norm");
  }
  HEDDLE_REQUIRE(!optimizer.state_->is_in_window,
                 "unscale_: the gradients are being accumulated; use the optimizer's max_grad_norm "
                 "and grad_norm");
  const Unobserved unobserved;
  const Gradients gradients("unscale_", parameters);
  gradients.scale(1 / scale_);
  // Clipping by value could hide an infinity from the step.
  note(~isfinite(gradients.norm()));
  unscaled_.push_back(optimizer.state_.get());
}

void GradScaler::step(Optimizer& optimizer) {
  const bool is_unscaled = std::ranges::count(unscaled_, optimizer.state_.get()) > 0;
  HEDDLE_REQUIRE(std::ranges::count(stepped_, optimizer.state_.get()) == 0,
                 "step: this optimizer has stepped since the scaler's last update; call update");
  HEDDLE_REQUIRE(!is_unscaled || !optimizer.state_->is_in_window,
                 "step: unscaled gradients have been accumulated; leave out unscale_");
  const Optimizer::State& state = *optimizer.state_;
  HEDDLE_REQUIRE(!state.is_in_window || state.has_captured_sums || state.window_began > updated_,
                 "step: the scale may have changed since this optimizer began to accumulate; give "
                 "it a scaler of its own");
  const Scaling scaling{is_unscaled ? Tensor() : scale_, outcome_ == kOverflow};
  note(optimizer.state_->step(&scaling));
  std::erase(unscaled_, optimizer.state_.get());
  stepped_.push_back(optimizer.state_.get());
}

void GradScaler::update() {
  const Unobserved unobserved;
  if (!stepped_.empty() || !unscaled_.empty()) updated_ = next_moment();
  unscaled_.clear();
  stepped_.clear();
  const Tensor overflowed = outcome_ == kOverflow;
  const Tensor clean = where(overflowed, 0, clean_steps_ + (outcome_ == kClean));
  const Tensor is_due = clean >= options_.growth_interval;
  const Tensor grown = scale_ * options_.growth_factor;
  scale_.copy_(where(overflowed, clamp_min(scale_ * options_.backoff_factor, kLeastScale),
                     where(is_due & isfinite(grown), grown, scale_)));
  clean_steps_.copy_(where(is_due, 0, clean));
  outcome_.fill_(kNoStep);
}

NamedTensors GradScaler::state_dict() const {
  HEDDLE_REQUIRE(unscaled_.empty(),
                 "state_dict: between unscale_ and step, a resumed run would unscale twice");
  return {{"scale", scale_.clone()},
          {"clean_steps", clean_steps_.clone()},
          {"outcome", outcome_.clone()}};
}

void GradScaler::load_state_dict(const NamedTensors& state) {
  Entries entries("scaler", state);
  const auto scale = entries.take("scale").item<double>();
  const auto clean_steps = entries.take("clean_steps").item<std::int32_t>();
  const auto outcome = entries.take("outcome").item<std::int32_t>();
  entries.require_all_taken();
  require_scale("load_state_dict", scale);
  scale_.fill_(scale);
  clean_steps_.fill_(clean_steps);
  outcome_.fill_(outcome);
  unscaled_.clear();
  stepped_.clear();
}

}  // namespace heddle::optim
