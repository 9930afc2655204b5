// How the built-in modules are made from Python.
#pragma once

#include "modules.h"

namespace heddle::python {

using Count = std::int64_t;
using Place = const std::optional<DeviceName>&;
using Kind = std::optional<DType>;
using Sizes = const Shape&;

inline nn::ModuleOptions made_on(Place device, Kind dtype) {
  return {.dtype = dtype, .device = to_options(dtype, device).device};
}

/// As in PyTorch, a subclass's `reset_parameters` is called. Its other hooks would not be.
inline void finish_subclass(nb::handle self) {
  nb::inst_mark_ready(self);
  for (const char* hook : {"_conv_forward", "_sa_block", "_mha_block", "_ff_block"}) {
    if (nb::hasattr(self.type(), hook))
      fail<UnsupportedError>("a built-in module never calls {}; override forward", hook);
  }
  if (nb::hasattr(self.type(), "reset_parameters")) self.attr("reset_parameters")();
}

/// Makes PyTorch's other settings errors to use, where they would else be ordinary attributes.
template <class Class>
Class without(Class type, std::initializer_list<const char*> settings) {
  for (const char* name : settings) {
    type.def_prop_ro(name, [name](nb::handle /*self*/) { throw nb::attribute_error(name); });
  }
  return type;
}

/// Binds the constructor whose last two arguments are the device and the dtype.
template <class Class, class... Parameters, class... Names>
Class constructed(Class type, typename Class::Type (*make)(const nn::ModuleOptions&, Parameters...),
                  const Names&... names) {
  using M = typename Class::Type;
  return type.def(
      "__init__",
      [make](nb::pointer_and_handle<M> self, Parameters... given, Place device, Kind dtype) {
        without_gil([&] { new (self.p) M(make(made_on(device, dtype), given...)); });
        finish_subclass(self.h);
      },
      names..., "device"_a = nb::none(), "dtype"_a = nb::none());
}

using Made = const nn::ModuleOptions&;

}  // namespace heddle::python
