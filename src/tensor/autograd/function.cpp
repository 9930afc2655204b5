// Users' own operators.
#include <algorithm>
#include <set>
#include <unordered_map>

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

/// A view that may be read, but through which the tape cannot follow a write.
Tensor opaque_view(const Tensor& source, const Region& region) {
  Tensor view = alias_of(source, region);
  TensorState& state = *Access::state(view);
  state.is_opaque = true;
  state.history = state.base->history.load();
  return view;
}

}  // namespace

/// Finds tensors in a list, by their handles or by their storage.
class TensorPlaces {
 public:
  static constexpr int kNone = -1;

  explicit TensorPlaces(const Tensors& tensors) {
    for (int i = 0; i < std::ssize(tensors); ++i) {
      if (!tensors[i].defined()) continue;
      if (handles_.try_emplace(Access::state(tensors[i]).get(), i).second)
        sharers_[region_of(tensors[i]).storage.get()].push_back(i);
    }
  }

  int of(const Tensor& tensor) const {
    const auto found =
        tensor.defined() ? handles_.find(Access::state(tensor).get()) : handles_.end();
    return found == handles_.end() ? kNone : found->second;
  }
  bool has(const Tensor& tensor) const { return of(tensor) != kNone; }
  std::span<const int> sharing(const Tensor& tensor) const {
    const auto found = sharers_.find(region_of(tensor).storage.get());
    return found == sharers_.end() ? std::span<const int>() : found->second;
  }

 private:
  std::unordered_map<const TensorState*, int> handles_;
  std::unordered_map<const Storage*, std::vector<int>> sharers_;
};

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
    const TensorPlaces outputs(given_);
    for (const Tensor& dirty : context_.dirty_) {
      HEDDLE_REQUIRE(input_places_.has(dirty) && outputs.has(dirty),
                     "{}: a tensor that is marked dirty must be both an input and an output",
                     name_);
      // A kernel's write is not counted by itself.
      if (dirty.version() == versions_[input_places_.of(dirty)])
        ++region_of(dirty).storage->version;
      if (is_grad_enabled()) require_traceable_write(name_, dirty, is_recorded);
    }
  }

  Tensors record() {
    const TensorPlaces places(given_);
    const TensorPlaces dirty(context_.dirty_);
    const TensorPlaces constant(context_.constant_);
    const auto has_gradient = [&](const Tensor& t) {
      return is_continuous(t.dtype()) && !constant.has(t);
    };

    std::vector<Saved> saved;
    for (const Tensor& tensor : context_.saved_) {
      const bool is_output =
          places.has(tensor) && (dirty.has(tensor) || !input_places_.has(tensor));
      saved.push_back(!tensor.defined() ? Saved()
                      : is_output && has_gradient(tensor)
                          ? Saved::output(tensor, places.of(tensor), Keeping::stored)
                          : Saved(tensor, edge_of(tensor), Keeping::stored));
    }
    const auto node = Node::make(name_, std::move(edges_), given_);
    node->set_body({CustomDerivative{function_.backward, is_tensor(), std::ssize(given_),
                                     context_.materializes_},
                    std::move(saved)});

    // Each gets a handle of its own, so that no other tensor's place on the tape changes.
    Tensors outputs;
    for (const Tensor& given : given_) {
      const Edge edge{node, static_cast<int>(outputs.size())};
      if (places.of(given) < edge.output) {
        outputs.push_back(outputs[places.of(given)]);
      } else if (dirty.has(given)) {
        outputs.push_back(given);
        if (has_gradient(given)) rewrite_history(given, edge);
      } else {
        const std::span<const int> inputs = input_places_.sharing(given);
        outputs.push_back(!inputs.empty() ? opaque_view(inputs_[inputs[0]], region_of(given))
                          : places.sharing(given).size() > 1
                              ? opaque_view(given.detach(), region_of(given))
                              : given.detach());
        if (has_gradient(given)) Access::state(outputs.back())->edge = edge;
      }
    }
    return outputs;
  }

  std::vector<bool> is_tensor() const {
    std::vector<bool> defined;
    for (const Tensor& input : inputs_) defined.push_back(input.defined());
    return defined;
  }

  struct CustomDerivative {
    Gradients operator()(const Backward& back) const {
      if (!backward) fail<UnsupportedError>("backward: {} has no backward function", back.name());
      Context context;
      for (int i = 0; i < back.saved_count(); ++i) context.saved_.push_back(back.saved(i));
      for (int i = 0; i < std::ssize(is_tensor); ++i) context.needs_.push_back(back.wants(i));
      Tensors grads;
      for (int i = 0; i < outputs; ++i)
        grads.push_back(materializes || back.has_grad(i) ? back.grad(i) : Tensor());
      grads = backward(context, grads);
      // Those of arguments that were left to their defaults.
      while (grads.size() > is_tensor.size() && !grads.back().defined()) grads.pop_back();
      if (grads.size() != is_tensor.size()) {
        fail<Error>("backward: {} gave {} gradients for {} inputs", back.name(), grads.size(),
                    is_tensor.size());
      }
      for (std::size_t i = 0; i < grads.size(); ++i) {
        if (grads[i].defined() && !is_tensor[i])
          fail<Error>("backward: {} gave a gradient for input {}, which is no tensor", back.name(),
                      i);
      }
      return grads;
    }

    decltype(autograd::Function::backward) backward;
    std::vector<bool> is_tensor;  ///< For each input.
    std::ptrdiff_t outputs;
    bool materializes;
  };

  const autograd::Function& function_;
  const char* name_;
  const Tensors& inputs_;
  const TensorPlaces input_places_{inputs_};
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
