// Gradients. heddle/autograd.py gives these PyTorch's signatures.
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "operators.h"

namespace heddle::python {
namespace {

using autograd::Context;
using autograd::Tensors;
/// `None` stands for an undefined tensor, which converts back by itself.
using MaybeTensors = std::vector<std::optional<Tensor>>;

Tensors to_tensors(const MaybeTensors& given) {
  Tensors tensors;
  for (Optional tensor : given) tensors.push_back(or_undefined(tensor));
  return tensors;
}

MaybeTensors from_tensors(const Tensors& tensors) {
  MaybeTensors given;
  for (Self tensor : tensors) given.push_back(or_none(tensor));
  return given;
}

/// A Python function that C++ may keep, and call or drop without the GIL.
template <class Result>
class TypedCallback {
 public:
  /// `complaint` is for a result of another type.
  TypedCallback(nb::callable function, const char* complaint)
      : function_(share_object(std::move(function))), complaint_(complaint) {}

  template <class... Arguments>
  Result operator()(const Arguments&... arguments) const {
    return with_gil([&] {
      Result result;
      if (!nb::try_cast((*function_)(arguments...), result)) throw nb::type_error(complaint_);
      return result;
    });
  }

 private:
  std::shared_ptr<nb::object> function_;
  const char* complaint_;
};

HookHandle register_hook(Self self, nb::callable function) {
  const TypedCallback<std::optional<Tensor>> hook(std::move(function),
                                                  "a hook must return a tensor or None");
  return self.register_hook([hook](Self grad) { return or_undefined(hook(grad)); });
}

std::vector<bool> needs_of(const Context& context, std::size_t inputs) {
  std::vector<bool> needs(inputs);
  for (std::size_t i = 0; i < inputs; ++i) needs[i] = context.needs_input_grad(static_cast<int>(i));
  return needs;
}

/// `forward(needs)` gives the outputs, then those to save, the dirty, the non-differentiable, and
/// whether to materialize gradients. `backward(needs, saved, grads)` gives the gradients.
Tensors apply_function(const std::string& name, const MaybeTensors& inputs, nb::callable forward,
                       nb::callable backward) {
  const TypedCallback<std::tuple<Tensors, MaybeTensors, Tensors, Tensors, bool>> run(
      std::move(forward), "a function can save or mark only tensors");
  const TypedCallback<MaybeTensors> differentiate(std::move(backward),
                                                  "backward must return tensors or None");
  const std::size_t count = inputs.size();
  const autograd::Function function{
      name,
      [&](Context& context, const Tensors&) {
        const auto [outputs, saved, dirty, constant, materialize] = run(needs_of(context, count));
        context.save_for_backward(to_tensors(saved));
        context.set_materialize_grads(materialize);
        for (Self tensor : dirty) context.mark_dirty(tensor);
        for (Self tensor : constant) context.mark_non_differentiable(tensor);
        return outputs;
      },
      [differentiate, count](Context& context, const Tensors& grads) {
        return to_tensors(differentiate(needs_of(context, count), context.saved_tensors(), grads));
      }};
  return without_gil([&] { return function(to_tensors(inputs)); });
}

void bind_passes(nb::module_& module) {
  module.def(
      "backward",
      [](const Tensors& outputs, const MaybeTensors& given, std::optional<bool> retain, bool create,
         const Tensors& inputs) {
        autograd::backward(outputs, {to_tensors(given), retain, create}, inputs);
      },
      "outputs"_a, "grads"_a, "retain_graph"_a.none(), "create_graph"_a, "inputs"_a, ReleaseGil());
  module.def(
      "grad",
      [](const Tensors& outputs, const Tensors& inputs, const MaybeTensors& given,
         std::optional<bool> retain, bool create, bool allow_unused) {
        return from_tensors(
            autograd::grad(outputs, inputs, {to_tensors(given), retain, create, allow_unused}));
      },
      "outputs"_a, "inputs"_a, "grads"_a, "retain_graph"_a.none(), "create_graph"_a,
      "allow_unused"_a, ReleaseGil());
  module.def("apply_function", apply_function, "name"_a, "inputs"_a, "forward"_a, "backward"_a);
}

void bind_checkpoints(nb::module_& module) {
  using autograd::CheckpointPolicy;
  nb::class_<CheckpointPolicy>(module, "CheckpointPolicy")
      .def_static("store_all", &CheckpointPolicy::store_all)
      .def_static("recompute_all", &CheckpointPolicy::recompute_all)
      .def_static("every", &CheckpointPolicy::every, "n"_a)
      .def("recomputes", &CheckpointPolicy::recomputes, "layer"_a);
  module.def(
      "checkpoint",
      [](nb::callable function, const Tensors& inputs) {
        const TypedCallback<Tensors> run(std::move(function),
                                         "checkpoint: the result must be a list");
        return without_gil([&] { return autograd::checkpoint(run, inputs); });
      },
      "function"_a, "inputs"_a);
}

/// What `grad_fn` is.
struct TapeNode {
  std::string name;
};

void tensor_backward(Self self, Optional gradient, std::optional<bool> retain, bool create,
                     const std::optional<std::variant<Tensor, Tensors>>& given) {
  const auto* one = given ? std::get_if<Tensor>(&*given) : nullptr;
  const Tensors inputs = !given           ? Tensors()
                         : one != nullptr ? Tensors{*one}
                                          : std::get<Tensors>(*given);
  if (given && inputs.empty())
    throw ValueError("backward: inputs is empty; give None for every leaf");
  autograd::backward({self}, {{or_undefined(gradient)}, retain, create}, inputs);
}

}  // namespace

void bind_autograd(Operators& bind, nb::module_& module) {
  nb::class_<HookHandle>(module, "RemovableHandle").def("remove", &HookHandle::remove);
  nb::class_<TapeNode>(module, "Node")
      .def("name", [](const TapeNode& self) { return self.name; })
      .def("__repr__", [](const TapeNode& self) { return "<backward of " + self.name + ">"; });
  bind.tensor
      .def_prop_rw("requires_grad", &Tensor::requires_grad,
                   [](Self self, bool required) { self.requires_grad_(required); })
      .def_prop_rw(
          "grad", [](Self self) { return or_none(self.grad()); },
          [](Self self, Optional grad) { self.set_grad(or_undefined(grad)); },
          nb::for_setter("grad"_a.none()), ReleaseGil())
      .def_prop_ro("is_leaf", &Tensor::is_leaf)
      .def_prop_ro("grad_fn",
                   [](Self self) -> std::optional<TapeNode> {
                     if (self.is_leaf()) return {};
                     return TapeNode{std::string(self.grad_fn())};
                   })
      .def_prop_rw("data", &Tensor::detach,
                   [](Self self, Self data) { without_gil([&] { self.set_data(data); }); })
      .def("register_hook", register_hook, "hook"_a);
  bind.both("detach", &Tensor::detach);
  bind.method("requires_grad_", &Tensor::requires_grad_, "requires_grad"_a = true);
  bind.method("retain_grad", &Tensor::retain_grad);
  bind.method("backward", tensor_backward, "gradient"_a = nb::none(), "retain_graph"_a = nb::none(),
              "create_graph"_a = false, "inputs"_a = nb::none());
  bind_passes(module);
  bind_checkpoints(module);
}

}  // namespace heddle::python
