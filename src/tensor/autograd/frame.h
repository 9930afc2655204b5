// One call of `checkpoint`.
#pragma once

#include <any>
#include <mutex>

#include <heddle/tensor/autograd.h>

#include "tensor/autograd/form.h"
#include "tensor/autograd/saved.h"
#include "tensor/modes.h"

namespace heddle::tensors {

/// Stands for a tensor that was saved in a frame's first run.
struct Deferred {
  /// Runs the frame again, unless an earlier run has left the tensor here.
  Saved take();
  void forget();

  std::shared_ptr<Frame> frame;
  Saved saved;
};

class Frame : public std::enable_shared_from_this<Frame> {
 public:
  using Function = std::function<autograd::Tensors(const autograd::Tensors&)>;

  explicit Frame(Function function) : function_(std::move(function)) {}
  autograd::Tensors run_first(const autograd::Tensors& inputs);

  bool is_running_again() const { return again_; }
  /// Whether this frame, or one that it runs inside, is running again.
  bool is_repeating() const { return again_ || (outer_ != nullptr && outer_->is_repeating()); }
  /// The calls of each run save alike, so their order pairs these two.
  std::shared_ptr<Deferred> defer(Form form, const Saved& first);
  void supply(const Form& form, Saved saved);

  /// The generator's state for the next random tensor: from `fresh` at first, and the same again.
  Tensor random_state(const std::function<Tensor()>& fresh);
  /// The same for a state that the function only reads, which its runs need not do alike.
  Tensor read_state(const std::function<Tensor()>& fresh);
  /// For the next step of a communication, which only one run takes. The others get what it gave.
  std::any once(const std::function<std::any()>& step);

 private:
  friend struct Deferred;
  struct Place {
    Form form;
    Saved first;  ///< For its version alone.
    std::weak_ptr<Deferred> deferred;
  };

  void run_again();

  const Function function_;
  const std::shared_ptr<const AutocastState> autocast_ = modes().autocast;
  Frame* outer_ = modes().frame;  // During the first run.
  std::vector<Saved> inputs_;
  std::vector<Place> places_;
  std::vector<Tensor> random_states_;
  std::vector<Tensor> read_states_;
  std::vector<std::any> outcomes_;
  std::size_t next_outcome_at_first_ = 0;

  std::recursive_mutex mutex_;  // For another run, and what it leaves.
  bool first_has_ended_ = false;
  bool again_ = false;
  std::size_t next_place_ = 0;
  std::size_t next_random_state_ = 0;
  std::size_t next_read_state_ = 0;
  std::size_t next_outcome_ = 0;
};

}  // namespace heddle::tensors
