#include "bindings.h"

namespace heddle::python {

void bind_profiler(nb::module_& module) {
  nb::class_<Profile> profile(module, "Profile");
  nb::class_<Profile::Kernel>(profile, "Kernel")
      .def_ro("name", &Profile::Kernel::name)
      .def_ro("calls", &Profile::Kernel::calls)
      .def_ro("seconds", &Profile::Kernel::seconds)
      .def_ro("least_seconds", &Profile::Kernel::least_seconds)
      .def_ro("most_seconds", &Profile::Kernel::most_seconds);
  profile.def_ro("device", &Profile::device)
      .def_prop_ro("kernels", [](const Profile& self) { return self.kernels; })
      .def("table", &Profile::table)
      .def(
          "save_trace",
          [](const Profile& self, nb::handle path) { self.save_trace(to_path(path)); }, "path"_a);

  nb::class_<Profiler>(module, "Profiler")
      .def(
          "__init__", [](Profiler* self, const DeviceName& device) { new (self) Profiler(device); },
          "device"_a, ReleaseGil())
      .def("stop", &Profiler::stop, ReleaseGil());
}

}  // namespace heddle::python
