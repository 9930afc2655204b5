// The modules of `heddle.nn`.
#include <heddle/nn.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>

#include "../bindings.h"

namespace heddle::python {
namespace {

using nn::Module;

/// The child or tensor of that name, or a null object.
nb::object find_member(const Module& module, std::string_view wanted) {
  for (const auto& [name, child] : module.named_children()) {
    if (name == wanted) return nb::cast(child);
  }
  for (const NamedTensors& tensors : {module.state_dict(), module.named_buffers()}) {
    for (const auto& [name, tensor] : tensors) {
      if (name == wanted) return nb::cast(tensor);
    }
  }
  return {};
}

void store_attribute(nb::handle self, const nb::str& name, nb::handle value) {
  if (PyObject_GenericSetAttr(self.ptr(), name.ptr(), value.ptr()) != 0) throw nb::python_error();
}

nb::object get_attribute(nb::handle self, const nb::str& name) {
  if (nb::inst_ready(self)) {
    if (nb::object member = find_member(nb::cast<Module&>(self), name.c_str()); member.is_valid())
      return member;
  }
  throw nb::attribute_error(
      nb::str("{} has no attribute {!r}").format(nb::inst_name(self), name).c_str());
}

void set_attribute(nb::handle self, const nb::str& name, nb::handle value) {
  if (!nb::inst_ready(self))
    throw nb::attribute_error("call super().__init__() before setting a module's attributes");
  auto& module = nb::cast<Module&>(self);
  if (find_member(module, name.c_str()).is_valid()) {
    throw nb::attribute_error(
        nb::str("{!r} is registered and cannot be replaced; change a tensor with copy_")
            .format(name)
            .c_str());
  }
  if (nb::isinstance<Module>(value))
    module.register_module(name.c_str(), nb::cast<std::shared_ptr<Module>>(value));
  store_attribute(self, name, value);
}

nn::ModuleOptions to_module_options(std::optional<DType> dtype,
                                    const std::optional<DeviceName>& device) {
  return {.dtype = dtype, .device = to_options(dtype, device).device};
}

void bind_module(nb::module_& module) {
  nb::class_<nn::LoadReport>(module, "LoadReport")
      .def_ro("missing_keys", &nn::LoadReport::missing_keys)
      .def_ro("unexpected_keys", &nn::LoadReport::unexpected_keys);
  nb::class_<Module>(module, "Module", nb::dynamic_attr(), nb::is_weak_referenceable())
      .def(nb::init<>())
      .def("__call__",
           [](nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
             return self.attr("forward")(*args, **kwargs);
           })
      .def("__getattr__", get_attribute)
      .def("__setattr__", set_attribute, "name"_a, "value"_a.none())
      .def(
          "register_parameter",
          [](nb::pointer_and_handle<Module> self, const nb::str& name, const Tensor& parameter) {
            store_attribute(self.h, name,
                            nb::cast(self.p->register_parameter(name.c_str(), parameter)));
          },
          "name"_a, "param"_a)
      .def(
          "register_buffer",
          [](nb::pointer_and_handle<Module> self, const nb::str& name, const Tensor& buffer,
             bool persistent) {
            store_attribute(self.h, name,
                            nb::cast(self.p->register_buffer(name.c_str(), buffer, persistent)));
          },
          "name"_a, "tensor"_a, "persistent"_a = true)
      .def("parameters", &Module::parameters)
      .def("named_parameters", &Module::named_parameters)
      .def("named_buffers", &Module::named_buffers)
      .def("named_children", &Module::named_children)
      .def("state_dict",
           [](const Module& self) {
             nb::dict state;
             for (const auto& [name, tensor] : self.state_dict()) state[name.c_str()] = tensor;
             return state;
           })
      .def(
          "load_state_dict",
          [](Module& self, nb::handle state, bool strict) {
            NamedTensors tensors;
            if (!nb::try_cast(nb::list(state.attr("items")()), tensors))
              throw nb::type_error("load_state_dict: give a mapping from names to heddle tensors");
            return without_gil([&] { return self.load_state_dict(tensors, strict); });
          },
          "state_dict"_a, "strict"_a = true);
}

}  // namespace

void bind_nn(nb::module_& module) {
  using Place = const std::optional<DeviceName>&;
  bind_module(module);
  nb::class_<nn::Linear, Module>(module, "Linear")
      .def(
          "__init__",
          [](nn::Linear* self, std::int64_t in, std::int64_t out, bool bias, Place device,
             std::optional<DType> dtype) {
            new (self) nn::Linear(in, out, bias, to_module_options(dtype, device));
          },
          "in_features"_a, "out_features"_a, "bias"_a = true, "device"_a = nb::none(),
          "dtype"_a = nb::none(), ReleaseGil())
      .def("forward", nb::overload_cast<const Tensor&>(&nn::Linear::forward, nb::const_), "input"_a,
           ReleaseGil())
      .def_prop_ro("weight", &nn::Linear::weight)
      .def_prop_ro("bias", [](const nn::Linear& self) {
        return self.bias().defined() ? std::optional(self.bias()) : std::nullopt;
      });
  nb::class_<nn::Embedding, Module>(module, "Embedding")
      .def(
          "__init__",
          [](nn::Embedding* self, std::int64_t count, std::int64_t size, Place device,
             std::optional<DType> dtype) {
            new (self) nn::Embedding(count, size, to_module_options(dtype, device));
          },
          "num_embeddings"_a, "embedding_dim"_a, nb::kw_only(), "device"_a = nb::none(),
          "dtype"_a = nb::none(), ReleaseGil())
      .def("forward", &nn::Embedding::forward, "input"_a, ReleaseGil())
      .def_prop_ro("weight", &nn::Embedding::weight);
  nb::class_<nn::RMSNorm, Module>(module, "RMSNorm")
      .def(
          "__init__",
          [](nn::RMSNorm* self, std::int64_t size, float epsilon, Place device,
             std::optional<DType> dtype) {
            new (self) nn::RMSNorm(size, epsilon, to_module_options(dtype, device));
          },
          "normalized_shape"_a, "eps"_a = 1e-6F, nb::kw_only(), "device"_a = nb::none(),
          "dtype"_a = nb::none(), ReleaseGil())
      .def("forward", &nn::RMSNorm::forward, "input"_a, ReleaseGil())
      .def_prop_ro("weight", &nn::RMSNorm::weight);
}

}  // namespace heddle::python
