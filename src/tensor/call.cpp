#include "tensor/call.h"

#include <heddle/tensor/autograd.h>

#include <algorithm>

#include "base/fail.h"
#include "tensor/autograd/history.h"
#include "tensor/checks.h"
#include "tensor/promotion.h"

namespace heddle::tensors {
namespace {

void enter_operator(FiniteCheck& check, std::span<const TensorOrScalar> inputs) {
  if (check.is_active()) {
    for (const TensorOrScalar& input : inputs) check.note_input(input);
  }
  Modes& current = modes();
  current.in_operator = true;
  current.autocast = nullptr;
}

}  // namespace

bool would_record(std::span<const TensorOrScalar> inputs) {
  return modes().grad && std::ranges::any_of(inputs, [](const TensorOrScalar& input) {
           const Tensor& tensor = Access::tensor_of(input);
           return tensor.defined() && tensor.requires_grad();
         });
}

Gradients gradients_through(const Backward& back, std::vector<Tensor> inputs,
                            const std::function<Tensor(const std::vector<Tensor>&)>& twin) {
  // Each is a tensor of its own, though the caller may have given one twice.
  std::vector<Tensor> wanted;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (back.wants(i)) wanted.push_back(inputs[i] = inputs[i].clone());
  }
  Gradients gradients(inputs.size());
  if (wanted.empty()) return gradients;
  const std::vector<Tensor> found =
      autograd::grad({twin(inputs)}, wanted, {.grad_outputs = {back.grad()}, .create_graph = true});
  for (int i = 0, next = 0; i < std::ssize(inputs); ++i) {
    if (back.wants(i)) gradients[i] = found[next++];
  }
  return gradients;
}

Gradients not_differentiable(const Backward& back) {
  fail<UnsupportedError>("backward: {} has no derivative; detach its inputs or its result",
                         back.name());
}

Composition::Composition(const char* name, std::span<const TensorOrScalar> inputs) : check_(name) {
  enter_operator(check_, inputs);
}

Tensor Composition::result(Tensor tensor) const {
  check_.require(tensor);
  return tensor;
}

Primitive::Primitive(const char* name, std::span<const TensorOrScalar> inputs, bool only_moves)
    : name_(name), check_(name) {
  if (only_moves) check_.waive();
  if (would_record(inputs)) {
    inputs_.reserve(inputs.size());
    for (const TensorOrScalar& input : inputs)
      inputs_.push_back(input_for(Access::tensor_of(input)));
  }
  enter_operator(check_, inputs);
  modes().grad = false;
}

void Primitive::save(const Tensor& tensor, Keeping how) {
  if (writes_) how = Keeping::stored;  // A recipe could start from what is about to be written.
  if (is_recorded())
    saved_.push_back(tensor.defined() ? Saved(tensor, edge_of(tensor), how) : Saved());
}

void Primitive::save_copy(const Tensor& tensor) {
  if (is_recorded()) saved_.emplace_back(tensor.clone(), edge_of(tensor), Keeping::stored);
}

Tensor Primitive::result(Tensor tensor) const {
  check_.require(tensor);
  // What it is a view of was a temporary.
  return Access::state(tensor)->base ? tensor.detach() : tensor;
}

void Primitive::will_write(const Tensor& tensor) {
  writes_ = true;
  require_writable(name_, tensor);
  if (grad_was_enabled_ && is_continuous(tensor.dtype()))
    require_traceable_write(name_, tensor, is_recorded());
  Memo::before_write(region_of(tensor).storage);
}

void Primitive::will_overwrite(const Tensor& tensor, const TensorOrScalar& source) {
  check_.forget_inputs();
  check_.note_input(source);
  will_write(tensor);
}

std::shared_ptr<Node> Primitive::make_node(std::span<const Tensor> outputs, Derivative derivative) {
  auto node = Node::make(name_, std::move(inputs_), outputs);
  node->set_body({std::move(derivative), std::move(saved_),
                  keep_result_ ? Saved::output(outputs[0], 0, *keep_result_) : Saved()});
  return node;
}

void Primitive::record(std::span<const Tensor> outputs, Derivative derivative) {
  const auto has_gradient = [](const Tensor& output) { return is_continuous(output.dtype()); };
  if (std::ranges::none_of(outputs, has_gradient)) return;
  const auto node = make_node(outputs, std::move(derivative));
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (has_gradient(outputs[i])) Access::state(outputs[i])->edge = {node, i};
  }
}

void Primitive::record_write(const Tensor& tensor, Derivative derivative) {
  if (is_continuous(tensor.dtype()))
    rewrite_history(tensor, {make_node({&tensor, 1}, std::move(derivative))});
}

}  // namespace heddle::tensors
