// Grad mode, autocast and the numerical checks.
#include "bindings.h"

namespace heddle::python {
namespace {

/// An `Autocast` that ends when it is told to, and not when Python collects it.
struct AutocastScope {
  AutocastScope(std::optional<DType> dtype, const std::string& backend)
      : scope(std::in_place, dtype, backend) {}
  std::optional<Autocast> scope;
};

}  // namespace

void bind_modes(nb::module_& module) {
  module.def("is_grad_enabled", is_grad_enabled);
  module.def("set_grad_enabled", set_grad_enabled, "mode"_a);
  module.def("autocast_dtype", autocast_dtype, "backend"_a);
  nb::class_<AutocastScope>(module, "AutocastScope")
      .def(nb::init<std::optional<DType>, const std::string&>(), "dtype"_a.none(), "backend"_a)
      .def("end", [](AutocastScope& self) { self.scope.reset(); });

  nb::class_<NumericalChecks>(module, "NumericalChecks")
      .def_ro("finite", &NumericalChecks::finite)
      .def_ro("against_cpu", &NumericalChecks::against_cpu);
  module.def("numerical_checks", numerical_checks);
  module.def(
      "set_numerical_checks",
      [](bool finite, bool against_cpu) { set_numerical_checks({finite, against_cpu}); },
      nb::kw_only(), "finite"_a = false, "against_cpu"_a = false);
}

}  // namespace heddle::python
