// A tensor's methods for gradients.
#include <heddle/tensor/autograd.h>

#include "base/fail.h"
#include "tensor/autograd/history.h"
#include "tensor/layout.h"
#include "tensor/promotion.h"

namespace heddle {

using namespace tensors;

namespace {

Edge required_edge(const char* operation, const Tensor& tensor) {
  Edge edge = edge_of(tensor);
  if (!edge.node) fail<Error>("{}: the tensor does not require a gradient", operation);
  return edge;
}

Tensor refuse_gradient(const Tensor& /*grad*/) {
  fail<Error>(
      "backward: a leaf has taken another shape, dtype or device since the forward pass; run that "
      "again");
}

}  // namespace

bool Tensor::requires_grad() const {
  const TensorState& state = *Access::state(*this);
  return (has_base(state) && !state.is_opaque ? *state.base : state).edge.node != nullptr;
}

const Tensor& Tensor::requires_grad_(bool required) const {
  if (required == requires_grad()) return *this;
  if (!is_leaf()) {
    fail<Error>("requires_grad_: {} made this tensor, so it is no leaf; call detach instead",
                grad_fn());
  }
  TensorState& state = *state_;
  if (required) {
    if (!is_continuous(dtype())) {
      fail<Error>("requires_grad_: the tensor holds {}, and must be floating or complex", dtype());
    }
    // Gradients end here, so it is its own views' base from now on.
    state.base = nullptr;
    state.is_opaque = false;
    state.edge = {state.frozen ? std::move(state.frozen) : Node::make("leaf", {}, {this, 1})};
    retain_grad();
  } else {
    state.frozen = std::exchange(state.edge, {}).node;
    const std::scoped_lock lock(state.frozen->mutex);
    state.frozen->outputs[0].slot.reset();
  }
  ++state.history;
  return *this;
}

bool Tensor::is_leaf() const { return grad_fn().empty(); }

std::string_view Tensor::grad_fn() const {
  const Edge edge = edge_of(*this);
  return edge.node && !edge.node->is_leaf() ? edge.node->name : "";
}

Tensor Tensor::grad() const {
  const auto slot = slot_of(*this);
  const std::scoped_lock lock(slot->mutex);
  return slot->grad;
}

void Tensor::set_grad(const Tensor& grad) const {
  if (grad.defined()) {
    HEDDLE_REQUIRE(!grad.is_same(*this), "grad: a tensor cannot be its own gradient");
    HEDDLE_REQUIRE(Form::of(grad) == Form::of(*this), "grad: it is {}, and must be {}",
                   Form::of(grad).text(), Form::of(*this).text());
  }
  const auto slot = slot_of(*this);
  Tensor old;  // Freeing it can run users' code.
  const std::scoped_lock lock(slot->mutex);
  old = std::exchange(slot->grad, grad);
}

void Tensor::retain_grad() const {
  const auto [node, output] = required_edge("retain_grad", *this);
  const auto slot = slot_of(*this);
  const std::scoped_lock lock(node->mutex);
  node->outputs[output].slot = slot;
}

HookHandle Tensor::register_hook(GradientHook hook) const {
  HEDDLE_REQUIRE(hook != nullptr, "register_hook: the hook is empty");
  static std::atomic<std::uint64_t> next_id = 0;
  const std::uint64_t id = next_id++;
  const Edge edge = required_edge("register_hook", *this);
  const std::scoped_lock lock(edge.node->mutex);
  edge.node->outputs[edge.output].hooks.emplace(id, std::move(hook));
  return HookHandle([weak = std::weak_ptr(edge.node), output = edge.output, id] {
    const auto node = weak.lock();
    if (!node) return;
    GradientHook removed;  // Destroying it can run users' code.
    const std::scoped_lock lock(node->mutex);
    if (auto entry = node->outputs[output].hooks.extract(id)) removed = std::move(entry.mapped());
  });
}

Tensor Tensor::detach() const { return Access::tensor(region_of(*this)); }

void Tensor::set_data(const Tensor& data) const {
  if (!is_leaf()) fail<Error>("set_data: {} made this tensor, so it is no leaf", grad_fn());
  const bool is_trained = requires_grad();
  HEDDLE_REQUIRE(!is_trained || is_continuous(data.dtype()),
                 "set_data: a tensor that requires a gradient cannot hold {}", data.dtype());
  TensorState& state = *state_;
  Region region = region_of(data);
  if (region.storage == state.region.storage && region.coincides_with(state.region)) return;
  const bool keeps_form = Form::of(data) == Form::of(*this);
  Tensor new_grad = grad();
  if (new_grad.defined() && !keeps_form) {
    const bool converts = data.shape() == shape() && is_continuous(data.dtype());
    new_grad = converts ? new_grad.detach().to(data.device(), data.dtype()) : Tensor();
  }

  const Tensor old = detach();  // Freeing it can run users' code, so that comes last.
  ++region.storage->holders;
  --region.storage->displacements;
  --state.region.storage->holders;
  ++state.region.storage->displacements;
  state.region = std::move(region);
  state.base = nullptr;
  state.is_opaque = false;
  ++state.moves;
  const auto slot = slot_of(*this);
  slot->strides = dense_strides_like(state.region);
  if (keeps_form) return;

  requires_grad_(false);
  if (const auto node = std::exchange(state.frozen, nullptr)) {
    state.frozen = Node::make("leaf", {}, {this, 1});
    state.frozen->outputs[0].hooks = std::exchange(node->outputs[0].hooks, {{0, refuse_gradient}});
  }
  requires_grad_(is_trained);
  set_grad(new_grad);
}

void Tensor::backward(const Tensor& gradient, std::optional<bool> retain_graph,
                      bool create_graph) const {
  autograd::backward({*this}, {{gradient}, retain_graph, create_graph});
}

}  // namespace heddle
