#include "bindings.h"

namespace heddle::python {
namespace {

/// Keeps its result, so that a `with` block can stop it.
struct KeptProfiler {
  explicit KeptProfiler(const Device& device) : profiler(device) {}

  const Profile& stop() {
    Profile made = without_gil([&] { return profiler.stop(); });
    return profile.emplace(std::move(made));
  }

  Profiler profiler;
  std::optional<Profile> profile;
};

}  // namespace

void bind_profiler(nb::module_& module) {
  nb::class_<Profile> profile(module, "Profile");
  nb::class_<Profile::Span>(profile, "Span")
      .def_ro("kernel", &Profile::Span::kernel)
      .def_ro("stream", &Profile::Span::stream)
      .def_ro("start", &Profile::Span::start)
      .def_ro("seconds", &Profile::Span::seconds);
  nb::class_<Profile::Kernel>(profile, "Kernel")
      .def_ro("name", &Profile::Kernel::name)
      .def_ro("calls", &Profile::Kernel::calls)
      .def_ro("seconds", &Profile::Kernel::seconds)
      .def_ro("least_seconds", &Profile::Kernel::least_seconds)
      .def_ro("most_seconds", &Profile::Kernel::most_seconds);
  profile.def_ro("device", &Profile::device)
      .def_prop_ro("kernels", [](const Profile& self) { return self.kernels; })
      .def_prop_ro("spans", [](const Profile& self) { return self.spans; })
      .def("table", &Profile::table)
      .def(
          "save_trace",
          [](const Profile& self, nb::handle path) { self.save_trace(to_path(path)); }, "path"_a);

  nb::class_<KeptProfiler>(module, "Profiler")
      .def(
          "__init__",
          [](KeptProfiler* self, const DeviceName& device) { new (self) KeptProfiler(device); },
          "device"_a, ReleaseGil())
      .def("stop", &KeptProfiler::stop)
      .def_prop_ro("profile",
                   [](const KeptProfiler& self) {
                     if (!self.profile) throw ValueError("profile: stop the profiler first");
                     return *self.profile;
                   })
      .def("__enter__", [](nb::object self) { return self; })
      .def("__exit__", [](KeptProfiler& self, const nb::args&) {
        if (!self.profile) self.stop();
      });
}

}  // namespace heddle::python
