// The tape: a node for each recorded call, with edges to those that made its inputs.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "tensor/autograd/form.h"
#include "tensor/autograd/saved.h"

namespace heddle::tensors {

class Backward;

/// One for each input, in order. One that is left out or undefined counts as zero. The engine sums
/// each over the axes that its input was broadcast along, and gives it the input's dtype and
/// device.
using Gradients = std::vector<Tensor>;
using Derivative = std::function<Gradients(const Backward&)>;

/// Takes leaves' gradients as they come, and keeps them until it has summed them across ranks.
class GradKeeper {
 public:
  virtual ~GradKeeper() = default;
  /// A backward pass has added to that of the leaf at that place of its own.
  virtual void take(std::size_t place) = 0;
  virtual bool holds_any() const = 0;
  virtual void drop_all() = 0;
};

/// A tensor's `grad`.
struct GradSlot {
  std::recursive_mutex mutex;  // A memory hook may look at it during an accumulation.
  Tensor grad;
  Strides strides;  ///< That a new one gets.
  std::weak_ptr<GradKeeper> keeper;
  std::size_t place_in_keeper = 0;
};

struct Node {
  struct Input {
    Edge edge;
    Form form;
  };
  struct Output {
    Form form;
    std::map<std::uint64_t, GradientHook> hooks;  ///< Oldest first.
    /// Where its gradient accumulates: for a leaf, and after `retain_grad`.
    std::weak_ptr<GradSlot> slot;
  };
  /// What a backward pass frees, unless it retains the graph.
  struct Body {
    Derivative derivative;
    std::vector<Saved> saved;
    Saved result;

    /// As in PyTorch, one that has saved nothing stays for another pass.
    bool is_lasting() const { return saved.empty() && !result.defined(); }
  };

  /// Destroying what this returns does not recurse, however long the chain behind it.
  static std::shared_ptr<Node> make(const char* name, std::vector<Input> inputs,
                                    std::span<const Tensor> outputs);

  /// Gives it the saved values and the derivative.
  void set_body(Body given) { body = std::make_shared<const Body>(std::move(given)); }
  bool is_leaf() const { return inputs.empty(); }

  const char* name;
  /// Greater than that of every node that it has an edge to.
  std::uint64_t serial;
  std::vector<Input> inputs;
  std::mutex mutex;  ///< For the body, and the outputs' hooks and slots.
  std::vector<Output> outputs;
  std::shared_ptr<const Body> body;
};

/// What a derivative is given.
class Backward {
 public:
  Backward(const std::shared_ptr<Node>& node, const Node::Body& body, std::span<const Tensor> grads,
           const std::vector<bool>& wanted, Recomputed& recomputed)
      : node_(node), body_(body), grads_(grads), wanted_(wanted), recomputed_(recomputed) {}

  const char* name() const { return node_->name; }
  /// The gradient of a result; zeros where nothing used that one.
  Tensor grad(int output = 0) const;
  bool has_grad(int output) const { return grads_[output].defined(); }
  bool wants(int input) const { return wanted_[input]; }
  /// Of an input that needs a gradient.
  const Form& input(int input) const { return node_->inputs[input].form; }
  Tensor zeros_like_input(int input) const { return this->input(input).zeros(); }
  Gradients zeros_for_inputs() const;

  /// These throw where the tensor has been overwritten since.
  Tensor saved(int index) const;
  Tensor result() const;
  int saved_count() const { return static_cast<int>(body_.saved.size()); }

 private:
  const std::shared_ptr<Node>& node_;
  const Node::Body& body_;
  std::span<const Tensor> grads_;
  const std::vector<bool>& wanted_;
  Recomputed& recomputed_;
};

}  // namespace heddle::tensors
