#include "tensor/autograd/frame.h"

#include "base/fail.h"
#include "tensor/autograd/history.h"

namespace heddle {
namespace tensors {
namespace {

[[noreturn]] void fail_to_repeat(const std::string& how) {
  fail<Error>("checkpoint: the function must make the same calls each time, but {}", how);
}

}  // namespace

Saved Deferred::take() {
  const std::scoped_lock lock(frame->mutex_);
  if (!saved.defined()) frame->run_again();
  return saved;
}

void Deferred::forget() {
  const std::scoped_lock lock(frame->mutex_);
  saved = {};
}

autograd::Tensors Frame::run_first(const autograd::Tensors& inputs) {
  for (const Tensor& input : inputs)
    inputs_.push_back(input.defined() ? Saved(input, edge_of(input), Keeping::stored) : Saved());
  const ModeScope scope;
  modes().frame = this;
  autograd::Tensors outputs = function_(inputs);
  first_has_ended_ = true;
  return outputs;
}

void Frame::run_again() {
  autograd::Tensors inputs;
  Recomputed recomputed;
  for (const Saved& input : inputs_) {
    inputs.push_back(input.restore("checkpoint", nullptr, recomputed));
    input.forget();
  }
  const ModeScope scope;
  modes() = {.autocast = autocast_, .frame = this};
  next_place_ = 0;
  next_random_state_ = 0;
  next_read_state_ = 0;
  next_outcome_ = 0;
  struct Again {
    explicit Again(bool& flag) : flag(flag) { flag = true; }
    ~Again() { flag = false; }
    bool& flag;
  } const again(again_);
  // Nobody holds its outputs, so whatever only they need is never computed.
  function_(inputs);
  if (next_place_ < places_.size())
    fail_to_repeat(fmt::format("it saved {} tensors, and now {}", places_.size(), next_place_));
  if (next_random_state_ < random_states_.size())
    fail_to_repeat("it now draws fewer random tensors");
}

std::shared_ptr<Deferred> Frame::defer(Form form, const Saved& first) {
  auto deferred = std::make_shared<Deferred>(Deferred{shared_from_this()});
  places_.push_back({std::move(form), first, deferred});
  places_.back().first.edge_ = {};
  return deferred;
}

void Frame::supply(const Form& form, Saved saved) {
  if (next_place_ == places_.size()) {
    if (!first_has_ended_) return;  // It takes gradients itself.
    fail_to_repeat(fmt::format("it saved {} tensors, and now more", places_.size()));
  }
  const auto& [expected, first, place] = places_[next_place_++];
  if (form != expected)
    fail_to_repeat(fmt::format("it saved {}, and now {}", expected.text(), form.text()));
  // What the function has captured, and not made anew, must be as it was.
  if (saved.version_ == first.version_) saved.saved_version_ = first.saved_version_;
  saved.edge_ = {};  // This run's own nodes are not used.
  if (const auto deferred = place.lock()) deferred->saved = std::move(saved);
}

Tensor Frame::random_state(const std::function<Tensor()>& fresh) {
  if (!again_) return random_states_.emplace_back(outer_ ? outer_->random_state(fresh) : fresh());
  if (next_random_state_ < random_states_.size()) return random_states_[next_random_state_++];
  if (first_has_ended_) fail_to_repeat("it now draws more random tensors");
  return fresh();
}

Tensor Frame::read_state(const std::function<Tensor()>& fresh) {
  if (!again_) return read_states_.emplace_back(outer_ ? outer_->read_state(fresh) : fresh());
  return next_read_state_ < read_states_.size() ? read_states_[next_read_state_++] : fresh();
}

// A function that takes gradients itself runs again during its first run, and may overtake that.
std::any Frame::once(const std::function<std::any()>& step) {
  const std::size_t place = (again_ ? next_outcome_ : next_outcome_at_first_)++;
  if (place < outcomes_.size()) return outcomes_[place];
  if (first_has_ended_) fail_to_repeat("it now calls more collectives");
  return outcomes_.emplace_back(outer_ ? outer_->once(step) : step());
}

}  // namespace tensors

namespace autograd {

Tensors checkpoint(std::function<Tensors(const Tensors&)> function, const Tensors& inputs) {
  HEDDLE_REQUIRE(function != nullptr, "checkpoint: the function is empty");
  if (!is_grad_enabled()) return function(inputs);
  return std::make_shared<tensors::Frame>(std::move(function))->run_first(inputs);
}

CheckpointPolicy CheckpointPolicy::every(int n) {
  HEDDLE_REQUIRE(n > 0, "checkpoint: the period is {}, and must be positive", n);
  return CheckpointPolicy(n);
}

Tensor checkpoint_sequential(const std::vector<Layer>& layers, const Tensor& input,
                             CheckpointPolicy policy) {
  Tensor x = input;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    HEDDLE_REQUIRE(layers[i] != nullptr, "checkpoint: layer {} is empty", i);
    const auto run = [layer = layers[i]](const Tensors& in) { return Tensors{layer(in[0])}; };
    x = (policy.recomputes(i) ? checkpoint(run, {x}) : run({x}))[0];
  }
  return x;
}

}  // namespace autograd
}  // namespace heddle
