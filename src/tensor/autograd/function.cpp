// Users' own operators.
#include <algorithm>
#include <set>

#include <heddle/tensor/autograd.h>

#include "base/fail.h"
#include "tensor/autograd/history.h"
#include "tensor/finite.h"
#include "tensor/promotion.h"

namespace heddle {
namespace tensors {
namespace {

using autograd::Context;
using autograd::Tensors;

/// Text that lasts, as a node's name has to.
const char* interned(const std::string& name) {
  static auto& mutex = *new std::mutex;
  static auto& names = *new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return names.insert(name.empty() ? "function" : name).first->c_str();
}

int place_among(const Tensors& tensors, const Tensor& wanted) {
  const auto found = std::ranges::find_if(tensors, [&](auto& t) { return t.is_same(wanted); });
  return found == tensors.end() ? -1 : static_cast<int>(found - tensors.begin());
}

}  // namespace

class CustomCall {
 public:
  CustomCall(const autograd::Function& function, const Tensors& inputs)
      : function_(function), name_(interned(function.name)), inputs_(inputs) {
    HEDDLE_REQUIRE(function.forward != nullptr, "{}: the function has no forward", name_);
    for (const Tensor& input : inputs) {
      edges_.push_back(is_grad_enabled() ? input_for(input) : Node::Input());
      context_.needs_.push_back(edges_.back().edge.node != nullptr);
      versions_.push_back(input.defined() ? input.version() : 0);
    }
  }

  Tensors run() {
    FiniteCheck check(name_);
    for (const Tensor& input : inputs_) check.note_input(input);
    {
      const ModeScope scope;
      modes().grad = false;
      modes().in_operator = true;
      given_ = function_.forward(context_, inputs_);
    }
    for (const Tensor& output : given_) {
      HEDDLE_REQUIRE(output.defined(), "{}: forward gave an undefined tensor", name_);
      check.require(output);
    }
    const bool is_recorded = std::ranges::count(context_.needs_, true) > 0;
    note_writes(is_recorded);
    return is_recorded ? record() : given_;
  }

 private:
  void note_writes(bool is_recorded) const {
    for (const Tensor& dirty : context_.dirty_) {
      const int input = place_among(inputs_, dirty);
      HEDDLE_REQUIRE(input >= 0 && place_among(given_, dirty) >= 0,
                     "{}: a tensor that is marked dirty must be both an input and an output",
                     name_);
      // A kernel's write is not counted by itself.
      if (dirty.version() == versions_[input]) ++region_of(dirty).storage->version;
      if (is_grad_enabled()) require_traceable_write(name_, dirty, is_recorded);
    }
  }

  /// A handle of its own, so that no other tensor's place on the tape changes.
  Tensor own_output(const Tensor& given) const {
    const auto shares = [&](const Tensor& t) {
      return t.defined() && t.shares_storage_with(given);
    };
    const auto input = std::ranges::find_if(inputs_, shares);
    if (input == inputs_.end()) return given.detach();
    Tensor view = alias_of(*input, region_of(given));
    TensorState& state = *Access::state(view);
    state.is_opaque = true;
    state.history = state.base->history.load();
    return view;
  }

  Tensors record() {
    const auto node = Node::make(name_, std::move(edges_), given_);
    std::vector<Saved> saved;
    for (const Tensor& tensor : context_.saved_) {
      const int output = place_among(given_, tensor);
      const bool is_input = place_among(inputs_, tensor) >= 0 && !is_dirty(tensor);
      saved.push_back(!tensor.defined() ? Saved()
                      : output >= 0 && !is_input && has_gradient(tensor)
                          ? Saved::output(tensor, output, Keeping::stored)
                          : Saved(tensor, edge_of(tensor), Keeping::stored));
    }
    node->set_body(
        {[backward = function_.backward, inputs = inputs_.size(), outputs = given_.size()](
             const Backward& back) { return differentiate(backward, inputs, outputs, back); },
         std::move(saved)});
    Tensors outputs;
    for (const Tensor& given : given_) {
      const Edge edge{node, static_cast<int>(outputs.size())};
      outputs.push_back(is_dirty(given) ? given : own_output(given));
      if (!has_gradient(given)) continue;
      if (is_dirty(given)) {
        rewrite_history(given, edge);
      } else {
        Access::state(outputs.back())->edge = edge;
      }
    }
    return outputs;
  }

  static Gradients differentiate(const decltype(autograd::Function::backward)& backward,
                                 std::size_t inputs, std::size_t outputs, const Backward& back) {
    if (!backward) fail<UnsupportedError>("backward: {} has no backward function", back.name());
    Context context;
    for (int i = 0; i < back.saved_count(); ++i) context.saved_.push_back(back.saved(i));
    for (std::size_t i = 0; i < inputs; ++i) context.needs_.push_back(back.wants(i));
    Tensors grads;
    for (std::size_t i = 0; i < outputs; ++i) grads.push_back(back.grad(i));
    grads = backward(context, grads);
    if (grads.size() != inputs)
      fail<Error>("backward: {} gave {} gradients for {} inputs", back.name(), grads.size(),
                  inputs);
    return grads;
  }

  bool is_dirty(const Tensor& tensor) const { return place_among(context_.dirty_, tensor) >= 0; }
  bool has_gradient(const Tensor& output) const {
    return is_continuous(output.dtype()) && place_among(context_.constant_, output) < 0;
  }

  const autograd::Function& function_;
  const char* name_;
  const Tensors& inputs_;
  std::vector<Node::Input> edges_;
  std::vector<std::int64_t> versions_;
  Context context_;
  Tensors given_;
};

}  // namespace tensors

autograd::Tensors autograd::Function::operator()(const Tensors& inputs) const {
  return tensors::CustomCall(*this, inputs).run();
}

}  // namespace heddle
