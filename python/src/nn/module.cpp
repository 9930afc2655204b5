// `heddle.nn.Module`. What is assigned to one is registered, and is also kept in its `__dict__`.
#include <unordered_set>

#include "modules.h"
#include "nn/registry.h"

namespace heddle::python {
namespace {

using nn::Module;
using nn::Registry;
using Me = nb::pointer_and_handle<Module>;
using Same = nb::typed<nb::object, Module>;

std::shared_ptr<Module> find_child(const Module& module, std::string_view wanted) {
  for (const auto& [name, child] : module.named_children()) {
    if (name == wanted) return child;
  }
  return nullptr;
}

bool is_parameter(nb::handle value) {
  return nb::isinstance<Tensor>(value) &&
         tensors::Access::state(nb::cast<const Tensor&>(value))->is_parameter;
}

void store_attribute(nb::handle self, const nb::str& name, nb::handle value) {
  if (PyObject_GenericSetAttr(self.ptr(), name.ptr(), value.ptr()) != 0) throw nb::python_error();
}

bool was_assigned(nb::handle self, const nb::str& name) {
  return nb::dict(self.attr("__dict__")).contains(name);
}

nb::object get_attribute(nb::handle self, const nb::str& name) {
  if (nb::inst_ready(self)) {
    const auto& module = nb::cast<Module&>(self);
    if (const Tensor* tensor = Registry::find_tensor(module, name.c_str()))
      return nb::cast(*tensor);
    if (const auto child = find_child(module, name.c_str())) return nb::cast(child);
  }
  throw nb::attribute_error(
      nb::str("{} has no attribute {!r}").format(nb::inst_name(self), name).c_str());
}

/// C++ calls a built-in module's children directly, and would not see a Python one.
void require_replaceable(nb::handle self, const nb::str& name) {
  if (was_assigned(self, name)) return;
  throw nb::attribute_error(nb::str("{!r} is built into this {} and cannot be replaced; its "
                                    "parameters can, or write the module from its parts")
                                .format(name, self.type().attr("__name__"))
                                .c_str());
}

void replace_tensor(nb::handle self, const nb::str& name, nb::handle value) {
  auto& module = nb::cast<Module&>(self);
  const bool needs_parameter = Registry::is_parameter(module, name.c_str());
  if (!value.is_none() &&
      !(needs_parameter ? is_parameter(value) : nb::isinstance<Tensor>(value))) {
    throw nb::type_error(nb::str("{!r} takes None or {}")
                             .format(name, needs_parameter ? "an nn.Parameter" : "a tensor")
                             .c_str());
  }
  const Tensor old = module.get_tensor(name.c_str());  // Freeing it can run users' code.
  module.set_tensor(name.c_str(), value.is_none() ? Tensor() : nb::cast<Tensor>(value));
  if (was_assigned(self, name)) store_attribute(self, name, value);
}

void set_attribute(nb::handle self, const nb::str& name, nb::handle value) {
  if (!nb::inst_ready(self))
    throw nb::attribute_error("call super().__init__() before setting a module's attributes");
  auto& module = nb::cast<Module&>(self);
  if (Registry::find_tensor(module, name.c_str()) != nullptr)
    return replace_tensor(self, name, value);
  const bool has_child = find_child(module, name.c_str()) != nullptr;
  if (has_child) require_replaceable(self, name);
  if (nb::isinstance<Module>(value)) {
    Registry::set_child(module, name.c_str(), nb::cast<std::shared_ptr<Module>>(value));
  } else if (has_child) {
    if (!value.is_none())
      throw nb::type_error(nb::str("{!r} takes None or a module").format(name).c_str());
    Registry::remove(module, name.c_str());
  } else if (is_parameter(value)) {
    const auto parameter = nb::cast<Tensor>(value);
    module.register_parameter(name.c_str(), parameter, parameter.requires_grad());
  }
  store_attribute(self, name, value);
}

void delete_attribute(Me self, const nb::str& name) {
  if (Registry::find_tensor(*self.p, name.c_str()) != nullptr || find_child(*self.p, name.c_str()))
    require_replaceable(self.h, name);
  store_attribute(self.h, name, nb::handle());
  Registry::remove(*self.p, name.c_str());
}

/// Gives a shallow copy deep copies of what it has registered.
void deepen(Module& module, nb::handle deepcopy, const nb::dict& memo) {
  for (const auto& [name, tensor] : Registry::own_tensors(module)) {
    if (tensor.defined()) module.set_tensor(name, nb::cast<Tensor>(deepcopy(tensor, memo)));
  }
  for (const auto& [name, child] : Module::Children(module.named_children()))
    Registry::set_child(module, name, nb::cast<std::shared_ptr<Module>>(deepcopy(child, memo)));
}

nb::object deep_copy(nb::handle self, const nb::dict& memo) {
  const nb::object deepcopy = nb::module_::import_("copy").attr("deepcopy");
  nb::object copy = self.type().attr("__new__")(self.type());
  for (const nb::handle base : self.type().attr("__mro__")) {
    if (!base.attr("__module__").equal(nb::str("heddle._core"))) continue;
    base.attr("__init__")(copy, "_like"_a = self);
    break;
  }
  memo[nb::module_::import_("builtins").attr("id")(self)] = copy;
  deepen(nb::cast<Module&>(copy), deepcopy, memo);
  copy.attr("__dict__").attr("update")(deepcopy(self.attr("__dict__"), memo));
  return copy;
}

using NamedModules = std::vector<std::pair<std::string, Same>>;

void gather(const std::string& name, nb::handle self, NamedModules& found,
            std::unordered_set<const Module*>& seen) {
  const auto& module = nb::cast<Module&>(self);
  if (!seen.insert(&module).second) return;
  found.emplace_back(name, nb::borrow<Same>(self));
  for (const auto& [own, child] : module.named_children())
    gather(name.empty() ? own : fmt::format("{}.{}", name, own), nb::cast(child), found, seen);
}

NamedModules named_modules(nb::handle self) {
  NamedModules found;
  std::unordered_set<const Module*> seen;
  gather("", self, found, seen);
  return found;
}

/// PyTorch gives iterators, and `next(module.parameters())` is common.
template <class T>
nb::typed<nb::iterator, T> iterate(const std::vector<T>& items) {
  return nb::iter(nb::cast(items));
}

template <class T>
nb::typed<nb::iterator, T> iterate_values(const std::vector<std::pair<std::string, T>>& named) {
  std::vector<T> values;
  values.reserve(named.size());
  for (const auto& pair : named) values.push_back(pair.second);
  return iterate(values);
}

nb::object apply(nb::handle self, const nb::callable& function) {
  for (const auto& child : Module::Children(nb::cast<Module&>(self).named_children()))
    apply(nb::cast(child.second), function);
  function(self);
  return nb::borrow(self);
}

/// Goes through each child's own `train`, which a subclass may override.
nb::object train(Me self, bool mode) {
  Registry::set_training(*self.p, mode);
  for (const auto& child : Module::Children(self.p->named_children()))
    nb::cast(child.second).attr("train")(mode);
  return nb::borrow(self.h);
}

nb::str describe(Me self) {
  nb::str text =
      nb::str("{}({}").format(self.h.type().attr("__name__"), self.h.attr("extra_repr")());
  for (const auto& [name, child] : self.p->named_children()) {
    const nb::object own = nb::repr(nb::cast(child)).attr("replace")("\n", "\n  ");
    text = nb::str("{}\n  ({}): {}").format(text, name, own);
  }
  return nb::str(self.p->named_children().empty() ? "{})" : "{}\n)").format(text);
}

std::string describe_parameters(const Module& self) {
  std::vector<std::string> shapes;
  for (const auto& [name, tensor] : Registry::own_tensors(self)) {
    if (tensor.defined() && Registry::is_parameter(self, name))
      shapes.push_back(fmt::format("{}={}", name, to_string(tensor.shape())));
  }
  return fmt::to_string(fmt::join(shapes, ", "));
}

nb::object convert(Me self, const std::optional<DeviceName>& device, std::optional<DType> dtype,
                   bool /*non_blocking*/ = false, std::optional<MemoryFormat> format = {}) {
  without_gil([&] { self.p->to({to_options({}, device).device, dtype, format}); });
  return nb::borrow(self.h);
}

nn::LoadReport load_state(Module& self, nb::handle state, bool strict,
                          const std::optional<decltype(nn::LoadOptions::filter)>& filter,
                          const std::optional<decltype(nn::LoadOptions::rename)>& rename, bool cast,
                          bool skip_mismatched) {
  const nn::LoadOptions options{strict, filter.value_or(nullptr), rename.value_or(nullptr), cast,
                                skip_mismatched};
  if (nb::isinstance<nb::str>(state) || nb::hasattr(state, "__fspath__")) {
    const std::string path = to_path(state);
    return without_gil([&] { return self.load_state_dict(io::Checkpoint::open(path), options); });
  }
  if (nb::isinstance<io::Checkpoint>(state)) {
    const auto& checkpoint = nb::cast<const io::Checkpoint&>(state);
    return without_gil([&] { return self.load_state_dict(checkpoint, options); });
  }
  const NamedTensors tensors = from_state_dict(state);
  return without_gil([&] { return self.load_state_dict(tensors, options); });
}

void bind_members(nb::class_<Module>& type) {
  type.def("__getattr__", get_attribute,
           nb::sig("def __getattr__(self, name: str, /) -> typing.Any"))
      .def("__setattr__", set_attribute, "name"_a, "value"_a.none())
      .def("__delattr__", delete_attribute)
      .def(
          "register_parameter",
          [](Me self, const nb::str& name, Optional given) {
            const bool is_frozen =
                given && is_parameter(nb::cast(*given)) && !given->requires_grad();
            const Tensor kept =
                self.p->register_parameter(name.c_str(), or_undefined(given), !is_frozen);
            store_attribute(self.h, name, nb::cast(kept));
          },
          "name"_a, "param"_a.none())
      .def(
          "register_buffer",
          [](Me self, const nb::str& name, Optional given, bool persistent) {
            const Tensor kept =
                self.p->register_buffer(name.c_str(), or_undefined(given), persistent);
            store_attribute(self.h, name, nb::cast(kept));
          },
          "name"_a, "tensor"_a.none(), "persistent"_a = true)
      .def(
          "add_module",
          [](nb::handle self, const nb::str& name, Me child) {
            set_attribute(self, name, child.h);
          },
          "name"_a, "module"_a)
      .def("parameters", [](const Module& self) { return iterate(self.parameters()); })
      .def("named_parameters", [](const Module& self) { return iterate(self.named_parameters()); })
      .def("buffers", [](const Module& self) { return iterate_values(self.named_buffers()); })
      .def("named_buffers", [](const Module& self) { return iterate(self.named_buffers()); })
      .def("children", [](const Module& self) { return iterate_values(self.named_children()); })
      .def("named_children", [](const Module& self) { return iterate(self.named_children()); })
      .def("modules", [](nb::handle self) { return iterate_values(named_modules(self)); })
      .def("named_modules", [](nb::handle self) { return iterate(named_modules(self)); })
      .def("state_dict", [](const Module& self) { return to_state_dict(self.state_dict()); })
      .def("load_state_dict", load_state, "state_dict"_a, "strict"_a = true, nb::kw_only(),
           "filter"_a = nb::none(), "rename"_a = nb::none(), "cast"_a = true,
           "skip_mismatched"_a = false);
}

void bind_changes(nb::class_<Module>& type) {
  const auto returns_self = [](const char* head) {
    return fmt::format("def {} -> typing.Self", head);
  };
  type.def_prop_rw("training", &Module::is_training, Registry::set_training)
      .def("train", train, "mode"_a = true,
           nb::sig(returns_self("train(self, mode: bool = True)").c_str()))
      .def(
          "eval", [](nb::handle self) { return self.attr("train")(false); },
          nb::sig(returns_self("eval(self)").c_str()))
      .def("apply", apply, "fn"_a)
      .def(
          "requires_grad_",
          [](Me self, bool required) {
            self.p->requires_grad_(required);
            return nb::borrow(self.h);
          },
          "requires_grad"_a = true)
      .def("zero_grad", &Module::zero_grad, ReleaseGil())
      .def(
          "to", [](Me self, DType dtype) { return convert(self, {}, dtype); },
          "dtype"_a.noconvert(), nb::sig(returns_self("to(self, dtype: dtype)").c_str()))
      .def(
          "to", convert, "device"_a = nb::none(), "dtype"_a = nb::none(), "non_blocking"_a = false,
          nb::kw_only(), "memory_format"_a = nb::none(),
          nb::sig(returns_self("to(self, device: Device | str | None = None, dtype: dtype | None = "
                               "None, non_blocking: bool = False, *, memory_format: memory_format "
                               "| None = None)")
                      .c_str()));
  for (const char* name : {"cpu", "cuda"})
    type.def(name, [name](Me self) { return convert(self, DeviceName{name}, {}); });
  for (const auto& [name, dtype] : {std::pair{"half", DType::f16},
                                    {"bfloat16", DType::bf16},
                                    {"float", DType::f32},
                                    {"double", DType::f64}})
    type.def(name, [dtype = dtype](Me self) { return convert(self, {}, dtype); });
}

}  // namespace

StateDict to_state_dict(const NamedTensors& tensors) {
  nb::dict state;
  for (const auto& [name, tensor] : tensors) state[nb::cast(name)] = tensor;
  return state;
}

NamedTensors from_state_dict(nb::handle state) {
  NamedTensors tensors;
  if (!nb::hasattr(state, "items") || !nb::try_cast(nb::list(state.attr("items")()), tensors))
    throw nb::type_error("load_state_dict: give a mapping from names to heddle tensors");
  return tensors;
}

void bind_module(nb::module_& module) {
  nb::class_<nn::LoadReport>(module, "LoadReport")
      .def_ro("applied_keys", &nn::LoadReport::applied_keys)
      .def_ro("missing_keys", &nn::LoadReport::missing_keys)
      .def_ro("unexpected_keys", &nn::LoadReport::unexpected_keys)
      .def_ro("mismatched_keys", &nn::LoadReport::mismatched_keys)
      .def("__iter__", [](const nn::LoadReport& self) {
        return iterate(std::vector{self.missing_keys, self.unexpected_keys});
      });
  module.def("is_parameter", is_parameter, "value"_a.none());
  module.def("make_parameter", [](Self data, bool requires_grad) {
    return Module().register_parameter("parameter", data.detach(), requires_grad);
  });
  nb::class_<Module> type(module, "Module", nb::dynamic_attr(), nb::is_weak_referenceable());
  type.def(nb::init<>())
      .def(nb::init<const Module&>(), nb::kw_only(), "_like"_a)
      .def(
          "__call__",
          [](nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
            return self.attr("forward")(*args, **kwargs);
          },
          nb::sig("def __call__(self, *args: typing.Any, **kwargs: typing.Any) -> typing.Any"))
      .def("__deepcopy__", deep_copy, "memo"_a)
      .def("__repr__", describe)
      .def("extra_repr", describe_parameters);
  bind_members(type);
  bind_changes(type);
}

void bind_nn(nb::module_& module) {
  bind_module(module);
  bind_nn_layers(module);
  bind_init(module);
  bind_optim(module);
  bind_train(module);
}

}  // namespace heddle::python
