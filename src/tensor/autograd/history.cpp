#include "tensor/autograd/history.h"

#include "base/fail.h"
#include "tensor/autograd/placement.h"
#include "tensor/layout.h"
#include "tensor/promotion.h"

namespace heddle::tensors {
namespace {

/// For what is made at first use, which several threads that only read a tensor may race to do.
std::mutex& lazy_mutex() {
  static auto& mutex = *new std::mutex;
  return mutex;
}

Form form_of(const TensorState& state) {
  return {state.region.shape, state.region.dtype(), &state.region.storage->queue};
}

bool is_leaf_with_gradient(const TensorState& state) {
  return state.edge.node != nullptr && state.edge.node->is_leaf();
}

/// A retained gradient is that of the tensor's latest values, while hooks stay with the old ones.
Edge exchange_edge(TensorState& state, Edge edge) {
  if (const auto& [old, output] = state.edge; old && edge.node && state.slot) {
    const std::scoped_lock lock(old->mutex);
    edge.node->outputs[edge.output].slot = std::exchange(old->outputs[output].slot, {});
  }
  return std::exchange(state.edge, std::move(edge));
}

Edge edge_from_base(const Tensor& view, const TensorState& base) {
  if (!base.edge.node) return {};
  auto node = Node::make("as_strided", {{base.edge, form_of(base)}}, {&view, 1});
  node->set_body({[placement = Placement(base.region, region_of(view))](const Backward& back) {
    return Gradients{placement.embed(back.grad())};
  }});
  return {std::move(node)};
}

}  // namespace

bool has_base(const TensorState& state) { return state.base && state.moves == state.base->moves; }

Edge edge_of(const Tensor& tensor) {
  TensorState& state = *Access::state(tensor);
  if (!has_base(state) || state.history == state.base->history) return state.edge;
  if (state.is_opaque) {
    if (!state.edge.node) return {};
    fail<Error>(
        "{}: it returned a view of its input, which has since been changed in place; return a "
        "clone",
        state.edge.node->name);
  }
  Edge old;
  const std::scoped_lock lock(lazy_mutex());
  if (state.history != state.base->history) {
    old = exchange_edge(state, edge_from_base(tensor, *state.base));
    state.history = state.base->history.load();
  }
  return state.edge;
}

Node::Input input_for(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.requires_grad()) return {};
  return {edge_of(tensor), Form::of(tensor)};
}

Tensor alias_of(const Tensor& source, Region region) {
  Tensor view = Access::tensor(std::move(region));
  const auto& from = Access::state(source);
  TensorState& state = *Access::state(view);
  state.base = has_base(*from) ? from->base : from;
  state.moves = state.base->moves;
  state.is_opaque = from->is_opaque || !modes().grad;
  // An edge that `record_views` does not replace is out of date from the start.
  state.history = state.base->history - (state.base->edge.node ? 1 : 0);
  return view;
}

void record_views(const char* name, const Tensor& source, std::span<const Tensor> views,
                  Derivative derivative) {
  const auto node = Node::make(name, {input_for(source)}, views);
  node->set_body({std::move(derivative)});
  for (int i = 0; i < std::ssize(views); ++i) {
    TensorState& state = *Access::state(views[i]);
    state.edge = {node, i};
    state.history = state.base->history.load();
  }
}

void require_traceable_write(const char* operation, const Tensor& tensor, bool is_recorded) {
  TensorState& state = *Access::state(tensor);
  if (state.is_opaque && state.base.use_count() == 1 && region_of(tensor).storage->holders == 2) {
    state.base = nullptr;  // Nothing else can see the write.
    state.is_opaque = false;
  }
  const TensorState& root = has_base(state) ? *state.base : state;
  if (is_leaf_with_gradient(root)) {
    fail<Error>(
        "{}: a leaf that requires a gradient, or a view of one, cannot be changed in place; do it "
        "with grad mode off, or on a clone",
        operation);
  }
  if (state.is_opaque && (is_recorded || root.edge.node)) {
    fail<Error>(
        "{}: this view was made with grad mode off or by a custom function, so the tape cannot "
        "follow a write through it; take the view again, or write to a clone",
        operation);
  }
}

void rewrite_history(const Tensor& tensor, Edge edge) {
  TensorState& state = *Access::state(tensor);
  if (!has_base(state)) {
    exchange_edge(state, std::move(edge));
    ++state.history;
    return;
  }
  TensorState& base = *state.base;
  const Tensor whole = Access::tensor(base.region);
  const auto node = Node::make(
      "copy_slices", {{base.edge, form_of(base)}, {std::move(edge), form_of(state)}}, {&whole, 1});
  node->set_body({[placement = Placement(base.region, state.region)](const Backward& back) {
    const auto [outside, inside] = placement.separate(back.grad());
    return Gradients{outside, inside};
  }});
  exchange_edge(base, {node});
  ++base.history;
}

std::shared_ptr<GradSlot> slot_of(const Tensor& tensor) {
  TensorState& state = *Access::state(tensor);
  const std::scoped_lock lock(lazy_mutex());
  if (!state.slot) {
    state.slot = std::make_shared<GradSlot>();
    state.slot->strides = dense_strides_like(state.region);
  }
  return state.slot;
}

}  // namespace heddle::tensors
