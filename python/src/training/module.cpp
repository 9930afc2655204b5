// `heddle.nn.Module`.
#include <unordered_set>

#include "../fields.h"
#include "modules.h"
#include "nn/registry.h"

namespace heddle::python {
namespace {

using nn::Module;
using nn::Registry;
using Me = nb::pointer_and_handle<Module>;
using Same = nb::typed<nb::object, Module>;

using Renaming = std::function<std::optional<std::string>(const std::string&)>;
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
  with_lasting_members(self);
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

NamedModules distinct_children(nb::handle self) {
  NamedModules found;
  std::unordered_set<PyObject*> seen;
  for (const auto [name, child] : nb::cast<nb::dict>(self.attr("_modules").attr("copy")())) {
    if (seen.insert(child.ptr()).second)
      found.emplace_back(nb::cast<std::string>(name), nb::borrow<Same>(child));
  }
  return found;
}

/// C++ gathers and loads the whole tree's state, and would pass over a part's own way to do that.
Module& with_plain_state(nb::handle self) {
  const nb::handle base = nb::type<Module>();
  for (const auto& [name, module] : named_modules(self)) {
    for (const char* method : {"get_extra_state", "_save_to_state_dict", "_load_from_state_dict",
                               "state_dict", "load_state_dict"}) {
      const nb::object own = nb::getattr(module.type(), method, nb::none());
      const nb::object usual = nb::getattr(base, method, nb::none());
      if (own.is(usual) || (name.empty() && !usual.is_none())) continue;
      fail<UnsupportedError>(
          "{} has its own {}, which would not be called; keep its state in buffers",
          nb::type_name(module.type()).c_str(), method);
    }
  }
  return nb::cast<Module&>(self);
}

void zero_grad(Module& self, bool set_to_none) {
  if (set_to_none) return self.zero_grad();
  for (const Tensor& parameter : self.parameters()) {
    if (const Tensor grad = parameter.grad(); grad.defined()) grad.detach().zero_();
  }
}

nb::object apply(nb::handle self, const nb::callable& function) {
  for (const auto& child : distinct_children(self)) apply(child.second, function);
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
  for (const auto& [name, module] : named_modules(self.h)) {
    if (nb::hasattr(module.type(), "_apply")) {
      fail<UnsupportedError>("{} has its own _apply, which would not be called; use buffers",
                             nb::type_name(module.type()).c_str());
    }
  }
  without_gil([&] { self.p->to({to_options({}, device).device, dtype, format}); });
  return nb::borrow(self.h);
}

nn::LoadReport load_state(nb::handle module, nb::handle state, bool strict,
                          const std::optional<decltype(nn::LoadOptions::filter)>& filter,
                          const std::optional<Renaming>& rename, bool cast, bool skip_mismatched) {
  Module& self = with_plain_state(module);
  nn::LoadOptions options{strict, filter.value_or(nullptr), nullptr, cast, skip_mismatched};
  if (rename) {
    options.rename = [&](const std::string& name) {
      const std::optional<std::string> other = (*rename)(name);
      HEDDLE_REQUIRE(other, "load_state_dict: rename gives None for '{}'; use filter to drop it",
                     name);
      return *other;
    };
  }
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

NamedTensors parameters_of(nb::handle self, const std::string& prefix, bool recurse) {
  NamedTensors all = with_lasting_members(self).named_parameters();
  std::erase_if(
      all, [&](const auto& own) { return !recurse && own.first.find('.') != std::string::npos; });
  for (auto& own : all) own.first.insert(0, prefix.empty() ? "" : prefix + ".");
  return all;
}

Same submodule(nb::handle self, const nb::str& target) {
  nb::object found = nb::borrow(self);
  for (const nb::handle name :
       nb::len(target) == 0 ? nb::list() : nb::list(target.attr("split")("."))) {
    found = found.attr(name);
    if (!nb::isinstance<Module>(found))
      throw nb::attribute_error(nb::str("get_submodule: {!r} is no module").format(name).c_str());
  }
  return nb::borrow<Same>(found);
}

void bind_members(nb::class_<Module>& type) {
  using Any = nb::handle;
  type.def(
          "parameters",
          [](Any self, bool recurse) { return iterate_values(parameters_of(self, "", recurse)); },
          "recurse"_a = true)
      .def(
          "named_parameters",
          [](Any self, const std::string& prefix, bool recurse) {
            return iterate(parameters_of(self, prefix, recurse));
          },
          "prefix"_a = "", "recurse"_a = true)
      .def("get_submodule", submodule, "target"_a)
      .def("buffers",
           [](Any self) { return iterate_values(with_lasting_members(self).named_buffers()); })
      .def("named_buffers",
           [](Any self) { return iterate(with_lasting_members(self).named_buffers()); })
      .def("children", [](Any self) { return iterate_values(distinct_children(self)); })
      .def("named_children", [](Any self) { return iterate(distinct_children(self)); })
      .def("modules", [](nb::handle self) { return iterate_values(named_modules(self)); })
      .def("named_modules", [](nb::handle self) { return iterate(named_modules(self)); })
      .def("state_dict",
           [](Any self) { return to_state_dict(with_plain_state(self).state_dict()); })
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
      .def("zero_grad", zero_grad, "set_to_none"_a = true, ReleaseGil())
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

void bind_module(nb::module_& module) {
  nb::class_<nn::LoadReport> report(module, "LoadReport");
  def_repr(report, {"missing_keys", "unexpected_keys", "mismatched_keys"});
  report.def_ro("applied_keys", &nn::LoadReport::applied_keys)
      .def_ro("missing_keys", &nn::LoadReport::missing_keys)
      .def_ro("unexpected_keys", &nn::LoadReport::unexpected_keys)
      .def_ro("mismatched_keys", &nn::LoadReport::mismatched_keys)
      .def("__iter__", [](const nn::LoadReport& self) {
        return iterate(std::vector{self.missing_keys, self.unexpected_keys});
      });
  nb::class_<Module> type(module, "Module", nb::dynamic_attr(), nb::is_weak_referenceable(),
                          nb::type_slots(module_slots()));
  type.def(nb::init<>())
      .def(nb::init<const Module&>(), nb::kw_only(), "_like"_a)
      .def(
          "__call__",
          [](nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
            return self.attr("forward")(*args, **kwargs);
          },
          nb::sig("def __call__(self, *args: typing.Any, **kwargs: typing.Any) -> typing.Any"))
      .def("__repr__", describe)
      .def("extra_repr", describe_parameters);
  bind_module_attributes(module, type);
  bind_members(type);
  bind_changes(type);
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

void bind_nn(nb::module_& module) {
  bind_module(module);
  bind_nn_layers(module);
  bind_fake_quantize(module);
  bind_hybrid_layers(module);
  bind_init(module);
  bind_optim(module);
  bind_train(module);
}

}  // namespace heddle::python
