// Gradients. While this thread's grad mode is on, a call on a tensor that requires a gradient goes
// on a tape, which a backward pass walks on the calling thread. A misuse of it throws `Error`.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <heddle/tensor/tensor.h>

namespace heddle {

/// Each thread starts with it on.
bool is_grad_enabled();
void set_grad_enabled(bool enabled);

/// Sets this thread's grad mode while it lives.
class GradMode {
 public:
  explicit GradMode(bool enabled) { set_grad_enabled(enabled); }
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;
  ~GradMode() { set_grad_enabled(outer_); }

 private:
  bool outer_ = is_grad_enabled();
};

class NoGrad : public GradMode {
 public:
  NoGrad() : GradMode(false) {}
};

namespace tensors {
class CustomCall;
}

namespace autograd {

using Tensors = std::vector<Tensor>;

struct Options {
  /// The gradient of each output. That of a lone real element may be undefined or left out, for 1.
  Tensors grad_outputs = {};
  /// Keeps the saved values for another pass. Where it is left out, it is `create_graph`.
  std::optional<bool> retain_graph = {};
  /// Puts the pass itself on the tape, for higher derivatives.
  bool create_graph = false;
  /// For `grad`: an input that the outputs do not depend on gives an undefined tensor, and no
  /// error.
  bool allow_unused = false;
};

/// Adds to the `grad()` of every leaf that the outputs depend on, or of `inputs` alone.
void backward(const Tensors& outputs, const Options& options = {}, const Tensors& inputs = {});

/// The gradient for each input. No tensor's `grad()` changes.
Tensors grad(const Tensors& outputs, const Tensors& inputs, const Options& options = {});

/// What the two halves of a `Function` share. It is valid only during each.
class Context {
 public:
  /// In `forward`. Inputs and outputs that `backward` needs go here, and not into a capture.
  void save_for_backward(Tensors tensors) { saved_ = std::move(tensors); }
  /// In `forward`, for an input that it writes in place, which must be among its outputs.
  void mark_dirty(const Tensor& input) { dirty_.push_back(input); }
  void mark_non_differentiable(const Tensor& output) { constant_.push_back(output); }
  /// With false, `backward` gets an undefined gradient for an output that was not used, and no
  /// zeros.
  void set_materialize_grads(bool materialize) { materializes_ = materialize; }

  /// In `backward`, which is not reached where one has been overwritten.
  const Tensors& saved_tensors() const { return saved_; }
  bool needs_input_grad(int input) const { return needs_.at(input); }

 private:
  friend class tensors::CustomCall;
  Context() = default;

  Tensors saved_;
  Tensors dirty_;
  Tensors constant_;
  std::vector<bool> needs_;
  bool materializes_ = true;
};

/// An operator of your own, such as a kernel on `Tensor::buffer_view`, with its own derivative.
struct Function {
  std::string name;
  /// Gives the outputs for the inputs. Grad mode is off in it.
  std::function<Tensors(Context&, const Tensors& inputs)> forward;
  /// Gives a gradient for each input, from one for each output; an undefined one counts as zero.
  /// Write it with operators or other functions, and it can be differentiated in turn.
  std::function<Tensors(Context&, const Tensors& grad_outputs)> backward;

  Tensors operator()(const Tensors& inputs) const;
};

/// Runs `function` and keeps its inputs, but none of what its calls save. The backward pass runs it
/// again for those, with the same random numbers and autocast, so it must make the same calls. It
/// may capture parameters, by value.
Tensors checkpoint(std::function<Tensors(const Tensors&)> function, const Tensors& inputs);

/// Which layers of a sequence are recomputed.
class CheckpointPolicy {
 public:
  static CheckpointPolicy store_all() { return CheckpointPolicy(0); }
  static CheckpointPolicy recompute_all() { return CheckpointPolicy(1); }
  /// Layers 0, `n`, `2 * n` and so on.
  static CheckpointPolicy every(int n);

  bool recomputes(std::size_t layer) const { return period_ > 0 && layer % period_ == 0; }

 private:
  explicit CheckpointPolicy(int period) : period_(period) {}
  int period_;
};

using Layer = std::function<Tensor(const Tensor&)>;

/// Runs the layers in turn, with a `checkpoint` around each that the policy recomputes.
Tensor checkpoint_sequential(const std::vector<Layer>& layers, const Tensor& input,
                             CheckpointPolicy policy = CheckpointPolicy::recompute_all());

}  // namespace autograd
}  // namespace heddle
