// A module's attributes. What is assigned is registered, and is also kept in its `__dict__`.
#include "modules.h"
#include "nn/registry.h"

namespace heddle::python {
namespace {

using nn::Module;
using nn::Registry;
using Me = nb::pointer_and_handle<Module>;

// In `__dict__`: the Python objects of what C++ has registered, and the mark of such a child.
constexpr const char* kBuiltIn = "_built_in";
constexpr const char* kIsBuiltIn = "_is_built_in";

/// The deleter of a child that Python owns. The garbage collector finds the reference here.
struct PythonOwner {
  void operator()(Module* /*child*/) const {
    if (nb::is_alive()) with_gil([&] { Py_DECREF(object); });
  }
  PyObject* object;
};

std::shared_ptr<Module> as_child(nb::handle module) {
  if (!nb::inst_ready(module))
    throw nb::type_error("a module must call super().__init__() before it is used");
  return {&nb::cast<Module&>(module), PythonOwner{module.inc_ref().ptr()}};
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(*_PyObject_GetDictPtr(self));
  if (!nb::inst_ready(self)) return 0;
  for (const auto& [name, child] : nb::inst_ptr<Module>(self)->named_children()) {
    const auto* owner = std::get_deleter<PythonOwner>(child);
    if (owner != nullptr && child.use_count() == 1) Py_VISIT(owner->object);
  }
  return 0;
}

/// A module is never its own part, so every cycle goes through some `__dict__`.
int clear(PyObject* self) {
  Py_CLEAR(*_PyObject_GetDictPtr(self));
  return 0;
}

nb::dict dict_of(nb::handle self) { return nb::borrow<nb::dict>(self.attr("__dict__")); }

/// PyTorch's users write to these mappings, which here would change nothing.
nb::object read_only(const nb::dict& members) { return nb::steal(PyDictProxy_New(members.ptr())); }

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

bool was_assigned(nb::handle self, const nb::str& name) { return dict_of(self).contains(name); }

/// Holds the member's Python object, so that its `id` and its attributes last.
nb::object kept(nb::handle self, const nb::str& name, nb::object member) {
  if (was_assigned(self, name)) return member;
  dict_of(self).attr("setdefault")(kBuiltIn, nb::dict())[name] = member;
  if (nb::isinstance<Module>(member)) dict_of(member)[kIsBuiltIn] = true;
  return member;
}

/// C++ calls a built-in module's children directly, and would not see a Python one.
void require_replaceable(nb::handle self, const nb::str& name) {
  if (was_assigned(self, name)) return;
  throw nb::attribute_error(nb::str("{!r} is built into this {} and cannot be replaced; its "
                                    "parameters can, or write the module from its parts")
                                .format(name, self.type().attr("__name__"))
                                .c_str());
}

void remove_member(nb::handle self, const nb::str& name) {
  require_replaceable(self, name);
  Registry::remove(nb::cast<Module&>(self), name.c_str());
}

nb::object get_attribute(nb::handle self, const nb::str& name) {
  if (nb::inst_ready(self)) {
    const auto& module = nb::cast<Module&>(self);
    if (const Tensor* tensor = Registry::find_tensor(module, name.c_str()))
      return kept(self, name, nb::cast(*tensor));
    if (const auto child = find_child(module, name.c_str()))
      return kept(self, name, nb::cast(child));
  }
  throw nb::attribute_error(
      nb::str("{} has no attribute {!r}").format(nb::inst_name(self), name).c_str());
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
  const nb::object now = kept(self, name, nb::cast(module.get_tensor(name.c_str())));
  if (was_assigned(self, name)) store_attribute(self, name, now);
}

void set_attribute(nb::handle self, const nb::str& name, nb::handle value) {
  if (!nb::inst_ready(self))
    throw nb::attribute_error("call super().__init__() before setting a module's attributes");
  auto& module = nb::cast<Module&>(self);
  if ((name.equal(nb::str("forward")) || name.equal(nb::str("__class__"))) &&
      dict_of(self).contains(kIsBuiltIn))
    throw nb::attribute_error("a built-in module would not call this part's new forward");
  if (Registry::find_tensor(module, name.c_str()) != nullptr && is_parameter(value) &&
      !Registry::is_parameter(module, name.c_str()))
    remove_member(self, name);
  if (Registry::find_tensor(module, name.c_str()) != nullptr)
    return replace_tensor(self, name, value);
  const bool has_child = find_child(module, name.c_str()) != nullptr;
  if (has_child) require_replaceable(self, name);
  if (nb::isinstance<Module>(value)) {
    Registry::set_child(module, name.c_str(), as_child(value));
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
    Registry::set_child(module, name, as_child(deepcopy(child, memo)));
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
  dict_of(copy).update(deepcopy(dict_of(self), memo));
  for (const auto& [name, tensor] : Registry::own_tensors(nb::cast<Module&>(copy))) {
    if (was_assigned(copy, nb::str(name.c_str()))) dict_of(copy)[name.c_str()] = tensor;
  }
  return copy;
}

}  // namespace

const PyType_Slot* module_slots() {
  static const std::array<PyType_Slot, 3> slots{
      {{Py_tp_traverse, reinterpret_cast<void*>(traverse)},
       {Py_tp_clear, reinterpret_cast<void*>(clear)},
       {0, nullptr}}};
  return slots.data();
}

Module& with_lasting_members(nb::handle self) {
  auto& module = nb::cast<Module&>(self);
  for (const auto& [name, tensor] : Registry::own_tensors(module))
    kept(self, nb::str(name.c_str()), nb::cast(tensor));
  for (const auto& [name, child] : module.named_children())
    with_lasting_members(kept(self, nb::str(name.c_str()), nb::cast(child)));
  return module;
}

void bind_module_attributes(nb::module_& module, nb::class_<Module>& type) {
  module.def("is_parameter", is_parameter, "value"_a.none());
  module.def("make_parameter", [](Self data, bool requires_grad) {
    return Module().register_parameter("parameter", data.detach(), requires_grad);
  });
  type.def("__getattr__", get_attribute,
           nb::sig("def __getattr__(self, name: str, /) -> typing.Any"))
      .def("__setattr__", set_attribute, "name"_a, "value"_a.none())
      .def("__delattr__", delete_attribute)
      .def(
          "register_parameter",
          [](Me self, const nb::str& name, Optional given) {
            const bool is_frozen =
                given && is_parameter(nb::cast(*given)) && !given->requires_grad();
            if (Registry::is_parameter(*self.p, name.c_str()))
              Registry::remove(*self.p, name.c_str());
            const Tensor own =
                self.p->register_parameter(name.c_str(), or_undefined(given), !is_frozen);
            store_attribute(self.h, name, nb::cast(own));
          },
          "name"_a, "param"_a.none())
      .def(
          "register_buffer",
          [](Me self, const nb::str& name, Optional given, bool persistent) {
            if (Registry::find_tensor(*self.p, name.c_str()) != nullptr &&
                !Registry::is_parameter(*self.p, name.c_str()))
              Registry::remove(*self.p, name.c_str());
            const Tensor own =
                self.p->register_buffer(name.c_str(), or_undefined(given), persistent);
            store_attribute(self.h, name, nb::cast(own));
          },
          "name"_a, "tensor"_a.none(), "persistent"_a = true)
      .def(
          "add_module",
          [](nb::handle self, const nb::str& name, Me child) { nb::setattr(self, name, child.h); },
          "name"_a, "module"_a)
      .def_prop_ro("_modules",
                   [](nb::handle self) {
                     nb::dict all;
                     for (const auto& [name, child] : nb::cast<Module&>(self).named_children())
                       all[name.c_str()] = kept(self, nb::str(name.c_str()), nb::cast(child));
                     return read_only(all);
                   })
      .def_prop_ro("_parameters",
                   [](const Module& self) {
                     nb::dict all;
                     for (const auto& [name, tensor] : Registry::own_tensors(self)) {
                       if (Registry::is_parameter(self, name)) all[name.c_str()] = tensor;
                     }
                     return read_only(all);
                   })
      .def("__deepcopy__", deep_copy, "memo"_a);
}

}  // namespace heddle::python
