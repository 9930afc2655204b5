// The memory guard, its watchdog and its error.
#include <atomic>
#include <chrono>

#include "bindings.h"
#include "runtime/callbacks.h"

namespace heddle::python {
namespace {

// Devices outlive the interpreter, and a tensor that is freed late must not call into it.
std::atomic<bool> exiting = false;
nb::handle out_of_memory_class;  // Never released.

/// A function that any thread may call and drop, with or without the GIL.
class Callback {
 public:
  explicit Callback(nb::callable function) : function_(share_object(std::move(function))) {}

  template <class... Arguments>
  void operator()(const Arguments&... arguments) const {
    if (exiting) return;
    with_gil([&] { (*function_)(convert(arguments)...); });
  }

  /// As a hook, whose own want of memory the guard must be able to tell from other errors.
  void release(std::int64_t shortfall) const {
    try {
      (*this)(shortfall);
    } catch (const nb::python_error& error) {
      if (!with_gil([&] { return error.matches(out_of_memory_class); })) throw;
      throw OutOfMemoryError("a hook ran out of memory");
    }
  }

 private:
  template <class Value>
  static Value convert(Value value) {
    return value;
  }
  static nb::object convert(const OutOfMemoryError& error) { return to_exception(error); }

  std::shared_ptr<nb::object> function_;
};

/// In short waits, between which Ctrl-C can end it.
bool pause_while_low(const MemoryWatchdog& watchdog, std::optional<double> timeout) {
  constexpr double kSliceSeconds = 0.1;
  const auto start = std::chrono::steady_clock::now();
  for (double left = timeout.value_or(kSliceSeconds);;) {
    if (without_gil([&] { return watchdog.pause_while_low(std::min(left, kSliceSeconds)); }))
      return true;
    throw_signal();
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    if (timeout) left = *timeout - spent.count();
    if (left <= 0) return false;
  }
}

void bind_stats(nb::module_& module) {
  nb::class_<MemoryStats> stats(module, "MemoryStats");
  const std::pair<const char*, std::int64_t MemoryStats::*> fields[] = {
      {"reserved_bytes", &MemoryStats::reserved_bytes},
      {"cached_bytes", &MemoryStats::cached_bytes},
      {"used_bytes", &MemoryStats::used_bytes},
      {"allocated_bytes", &MemoryStats::allocated_bytes},
      {"reservation_bytes", &MemoryStats::reservation_bytes},
      {"overhead_bytes", &MemoryStats::overhead_bytes},
      {"peak_allocated_bytes", &MemoryStats::peak_allocated_bytes},
      {"peak_reserved_bytes", &MemoryStats::peak_reserved_bytes},
      {"budget_bytes", &MemoryStats::budget_bytes},
      {"pinned_bytes", &MemoryStats::pinned_bytes},
      {"allocations", &MemoryStats::allocations},
      {"frees", &MemoryStats::frees},
      {"cache_hits", &MemoryStats::cache_hits},
      {"cache_misses", &MemoryStats::cache_misses},
      {"shortages", &MemoryStats::shortages},
      {"failures", &MemoryStats::failures}};
  for (const auto& [name, field] : fields) stats.def_ro(name, field);
  stats.def("__repr__", [all = std::vector(std::begin(fields), std::end(fields))](
                            const MemoryStats& self) {
    std::string text;
    for (const auto& [name, field] : all)
      text += (text.empty() ? "" : ", ") + std::string(name) + "=" + std::to_string(self.*field);
    return "MemoryStats(" + text + ")";
  });

  nb::class_<MemoryInfo>(module, "MemoryInfo")
      .def_ro_static("UNKNOWN", &MemoryInfo::kUnknown)
      .def_ro("total_bytes", &MemoryInfo::total_bytes)
      .def_ro("free_bytes", &MemoryInfo::free_bytes)
      .def("__repr__", [](const MemoryInfo& self) {
        return "MemoryInfo(total_bytes=" + std::to_string(self.total_bytes) +
               ", free_bytes=" + std::to_string(self.free_bytes) + ")";
      });
}

void bind_guard(nb::module_& module) {
  nb::enum_<MemoryPressure>(module, "MemoryPressure", nb::is_arithmetic())
      .value("none", MemoryPressure::none)
      .value("low", MemoryPressure::low)
      .value("medium", MemoryPressure::medium)
      .value("high", MemoryPressure::high)
      .value("critical", MemoryPressure::critical);

  nb::class_<OutOfMemoryPolicy>(module, "OutOfMemoryPolicy")
      .def_static("fail", &OutOfMemoryPolicy::fail)
      .def_static("run_hooks", &OutOfMemoryPolicy::run_hooks)
      .def_static("wait", &OutOfMemoryPolicy::wait, "timeout_seconds"_a)
      .def_static(
          "checkpoint",
          [](nb::callable save) {
            return OutOfMemoryPolicy::checkpoint(Callback(std::move(save)));
          },
          "save"_a);

  nb::class_<MemoryReservation>(module, "MemoryReservation")
      .def_prop_ro("bytes", &MemoryReservation::bytes)
      .def("release", &MemoryReservation::release, ReleaseGil())
      .def("__enter__", [](nb::handle self) { return nb::borrow(self); })
      .def("__exit__", [](const MemoryReservation& self, const nb::args&) {
        without_gil([&] { self.release(); });
      });

  nb::class_<MemoryGuard>(module, "MemoryGuard")
      .def("set_budget", &MemoryGuard::set_budget, "bytes"_a.none(), ReleaseGil())
      .def_prop_ro("budget", &MemoryGuard::budget)
      .def("reserve", &MemoryGuard::reserve, "bytes"_a, ReleaseGil())
      .def("set_policy", &MemoryGuard::set_policy, "policy"_a)
      .def(
          "add_hook",
          [](const MemoryGuard& self, const std::string& name, nb::callable release, int priority,
             std::int64_t estimate, std::int64_t overhead) {
            self.add_hook({name, std::bind_front(&Callback::release, Callback(std::move(release))),
                           priority, estimate, overhead});
          },
          "name"_a, "release"_a, nb::kw_only(), "priority"_a = 0, "estimate_bytes"_a = 0,
          "overhead_bytes"_a = 0)
      .def("remove_hook", &MemoryGuard::remove_hook, "name"_a)
      .def("hook_names", &MemoryGuard::hook_names)
      .def_prop_ro("pressure", &MemoryGuard::pressure)
      .def(
          "add_listener",
          [](const MemoryGuard& self, const std::string& name, nb::callable listener) {
            self.add_listener(name, Callback(std::move(listener)));
          },
          "name"_a, "listener"_a)
      .def("remove_listener", &MemoryGuard::remove_listener, "name"_a);

  nb::class_<MemoryWatchdog>(module, "MemoryWatchdog")
      .def(
          "__init__",
          [](MemoryWatchdog* self, const DeviceName& device, std::int64_t low,
             std::optional<std::int64_t> resume,
             double interval) { new (self) MemoryWatchdog(device, {low, resume, interval}); },
          "device"_a, "low_bytes"_a, nb::kw_only(), "resume_bytes"_a = nb::none(),
          "interval_seconds"_a = WatchdogOptions().interval_seconds)
      .def("is_low", &MemoryWatchdog::is_low)
      .def_prop_ro("free_bytes", &MemoryWatchdog::free_bytes)
      .def_prop_ro("least_free_bytes", &MemoryWatchdog::least_free_bytes)
      .def("pause_while_low", pause_while_low, "timeout_seconds"_a = nb::none());
}

}  // namespace

std::shared_ptr<nb::object> share_object(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* held) {
            if (!exiting) with_gil([&] { delete held; });
          }};
}

nb::object to_exception(const OutOfMemoryError& error) {
  const nb::object exception = out_of_memory_class(error.what());
  exception.attr("requested_bytes") = error.requested_bytes();
  exception.attr("used_bytes") = error.used_bytes();
  exception.attr("budget_bytes") = error.budget_bytes();
  exception.attr("free_bytes") = error.free_bytes();
  return exception;
}

void bind_memory(nb::module_& module) {
  // PyTorch's is a RuntimeError, and NumPy's a MemoryError.
  const nb::tuple bases =
      nb::make_tuple(nb::handle(PyExc_MemoryError), nb::handle(PyExc_RuntimeError));
  out_of_memory_class = PyErr_NewException("heddle._core.OutOfMemoryError", bases.ptr(), nullptr);
  if (!out_of_memory_class) throw nb::python_error();
  module.attr("OutOfMemoryError") = out_of_memory_class;
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] { exiting = true; }));
  runtime::set_interrupt_check([] {
    if (!exiting) with_gil(throw_signal);
  });
  bind_stats(module);
  bind_guard(module);
}

}  // namespace heddle::python
