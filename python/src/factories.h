// How a factory gets its options in Python.
#pragma once

#include "operators.h"

namespace heddle::python {

using MaybeDType = std::optional<DType>;
using MaybeDevice = const std::optional<DeviceName>&;

/// Binds `make`, whose last parameter is the options, with those as keywords.
template <class... Parameters, class Make, class... Arguments>
void bind_factory(nb::module_& module, const char* name, Make make, const Arguments&... arguments) {
  module.def(
      name,
      [make](Parameters... given, MaybeDType dtype, MaybeDevice device, bool requires_grad) {
        return make(given..., to_options(dtype, device, requires_grad));
      },
      arguments..., nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      "requires_grad"_a = false, ReleaseGil());
}

}  // namespace heddle::python
