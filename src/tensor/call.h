// What surrounds every public operator: the tape, autocast and the check for NaNs.
#pragma once

#include <span>
#include <utility>

#include "tensor/autograd/node.h"
#include "tensor/finite.h"
#include "tensor/modes.h"

namespace heddle::tensors {

/// The tensor as PyTorch's autocast lists want it for that operator. Call it on each operand before
/// the `Composition` or the `Primitive`, inside which autocast is off.
Tensor autocast(const char* operation, const Tensor& tensor);
/// The same for operands that are cast together, such as to the widest of their dtypes.
std::vector<Tensor> autocast(const char* operation, std::vector<Tensor> tensors);

/// An operator that is made of others, whose gradients give its own.
///
///     const Composition call("std", {x});
///     return call.result(sqrt(var(x)));
///
/// An input may be a host number or an undefined tensor. `name` is a string literal.
class Composition {
 public:
  Composition(const char* name, std::span<const TensorOrScalar> inputs);
  Composition(const char* name, std::initializer_list<TensorOrScalar> inputs)
      : Composition(name, std::span(inputs)) {}

  Tensor result(Tensor tensor) const;

 private:
  FiniteCheck check_;
  ModeScope modes_;
};

/// An operator with a derivative of its own. The calls that it makes are not on the tape.
///
///     Primitive call("gather", {x, index});
///     call.save(index);
///     Tensor out = ...;
///     return call.result(out, [=](const Backward& back) -> Gradients {
///       return {scatter_add(back.zeros_like_input(0), dim, back.saved(0), back.grad())};
///     });
///
/// The derivative calls ordinary operators, so that it can be differentiated in turn, and captures
/// no tensor. See `Gradients` for what it returns.
class Primitive {
 public:
  /// One that `only_moves` values makes no NaN, so its inputs need not even have values yet.
  Primitive(const char* name, std::span<const TensorOrScalar> inputs, bool only_moves = false);
  Primitive(const char* name, std::initializer_list<TensorOrScalar> inputs, bool only_moves = false)
      : Primitive(name, std::span(inputs), only_moves) {}

  /// Whether the call goes on the tape.
  bool is_recorded() const { return !inputs_.empty(); }
  /// Whether that input needs a gradient. Save only what those gradients use.
  bool wants(int input) const { return is_recorded() && inputs_[input].edge.node != nullptr; }

  /// Keeps a tensor as the next `Backward::saved`. An undefined one takes a place too.
  void save(const Tensor& tensor, Keeping how = Keeping::stored);
  /// The same with a copy, for a tensor whose storage the call is about to write.
  void save_copy(const Tensor& tensor);
  /// Keeps the result, once there is one, as `Backward::result`.
  void save_result(Keeping how = Keeping::stored) { keep_result_ = how; }

  /// A result shares no storage with an input. This form is for one that has no gradient.
  Tensor result(Tensor tensor) const;
  template <class Function>
  Tensor result(Tensor tensor, Function&& derivative) {
    tensor = result(std::move(tensor));
    if (is_recorded()) record({&tensor, 1}, std::forward<Function>(derivative));
    return tensor;
  }
  template <class Function>
  std::vector<Tensor> results(std::vector<Tensor> tensors, Function&& derivative) {
    for (Tensor& tensor : tensors) tensor = result(std::move(tensor));
    if (is_recorded()) record(tensors, std::forward<Function>(derivative));
    return tensors;
  }

  /// Comes before an in-place write to the first input. Throws where the tensor repeats elements,
  /// or where the tape could not follow the write.
  void will_write(const Tensor& tensor);
  /// The same where the old values take no part, and so excuse no NaN.
  void will_overwrite(const Tensor& tensor, const TensorOrScalar& source);
  /// Comes after either. The derivative's first gradient is that of the tensor's old values.
  template <class Function>
  const Tensor& wrote(const Tensor& tensor, Function&& derivative) {
    ++region_of(tensor).storage->version;
    if (is_recorded()) record_write(tensor, std::forward<Function>(derivative));
    check_.require(tensor);
    return tensor;
  }

 private:
  std::shared_ptr<Node> make_node(std::span<const Tensor> outputs, Derivative derivative);
  void record(std::span<const Tensor> outputs, Derivative derivative);
  void record_write(const Tensor& tensor, Derivative derivative);

  const char* name_;
  const bool grad_was_enabled_ = modes().grad;
  std::vector<Node::Input> inputs_;  // Empty unless the call is recorded.
  std::vector<Saved> saved_;
  std::optional<Keeping> keep_result_;
  bool writes_ = false;
  FiniteCheck check_;
  ModeScope modes_;
};

/// Whether a call on these would go on the tape.
bool would_record(std::span<const TensorOrScalar> inputs);
inline bool would_record(std::initializer_list<TensorOrScalar> inputs) {
  return would_record(std::span(inputs));
}

/// For a backward pass that is itself recorded: the gradients of `twin`, a composition that gives
/// the operator's result from its first `inputs`.
Gradients gradients_through(const Backward& back, std::vector<Tensor> inputs,
                            const std::function<Tensor(const std::vector<Tensor>&)>& twin);

/// The derivative of an operator that has none: a backward pass that reaches it throws.
Gradients not_differentiable(const Backward& back);

}  // namespace heddle::tensors
