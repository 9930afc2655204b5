// The autotuner's mode, policy, reports and files.
#include <heddle/runtime/autotune.h>

#include "fields.h"

namespace heddle::python {
namespace {

void bind_tuning_policy(nb::module_& module) {
  using autotune::Policy;
  const Policy usual;
  // Read-only, as a change to the copy that `policy()` gives would do nothing.
  nb::class_<Policy> policy(module, "Policy");
  policy
      .def(nb::init<int, int, int, double, std::int64_t, double, double, std::optional<double>,
                    double, double>(),
           nb::kw_only(), "warm_ups"_a = usual.warm_ups, "pairs"_a = usual.pairs,
           "max_candidates"_a = usual.max_candidates, "budget_seconds"_a = usual.budget_seconds,
           "max_workspace_bytes"_a = usual.max_workspace_bytes, "min_gain"_a = usual.min_gain,
           "max_spread"_a = usual.max_spread, "relative_tolerance"_a = nb::none(),
           "absolute_tolerance"_a = usual.absolute_tolerance,
           "expiry_seconds"_a.sig("float('inf')") = usual.expiry_seconds)
      .def_ro("warm_ups", &Policy::warm_ups)
      .def_ro("pairs", &Policy::pairs)
      .def_ro("max_candidates", &Policy::max_candidates)
      .def_ro("budget_seconds", &Policy::budget_seconds)
      .def_ro("max_workspace_bytes", &Policy::max_workspace_bytes)
      .def_ro("min_gain", &Policy::min_gain)
      .def_ro("max_spread", &Policy::max_spread)
      .def_ro("relative_tolerance", &Policy::relative_tolerance)
      .def_ro("absolute_tolerance", &Policy::absolute_tolerance)
      .def_ro("expiry_seconds", &Policy::expiry_seconds);
  const FieldNames names{
      "warm_ups", "pairs",      "max_candidates",     "budget_seconds",     "max_workspace_bytes",
      "min_gain", "max_spread", "relative_tolerance", "absolute_tolerance", "expiry_seconds"};
  def_repr(policy, names);
  using Self = nb::handle_t<Policy>;
  policy
      .def(
          "__eq__",
          [names](Self self, Self other) {
            return fields_of(self, names).equal(fields_of(other, names));
          },
          nb::is_operator())
      .def("__hash__",
           [names](Self self) { return nb::hash(nb::tuple(fields_of(self, names).values())); })
      .def("replace", [names](Self self, const nb::kwargs& changes) {
        nb::dict fields = fields_of(self, names);
        fields.update(changes);
        return self.type()(**fields);
      });
  module.def("policy", &autotune::policy, ReleaseGil());
  module.def("set_policy", &autotune::set_policy, "policy"_a, ReleaseGil());
}

void bind_tuning_reports(nb::module_& module) {
  using autotune::Report;
  using autotune::Trial;
  using autotune::Verdict;
  nb::enum_<Verdict> verdicts(module, "Verdict");
  for (int i = 0; i <= static_cast<int>(Verdict::changed_results); ++i) {
    const auto verdict = static_cast<Verdict>(i);
    verdicts.value(std::string(to_string(verdict)).c_str(), verdict);
  }

  nb::class_<Trial> trial(module, "Trial");
  trial.def_prop_ro("name", [](const Trial& self) { return self.candidate.name; })
      .def_prop_ro("revision", [](const Trial& self) { return self.candidate.revision; })
      .def_ro("verdict", &Trial::verdict)
      .def_ro("detail", &Trial::detail)
      .def_ro("pairs", &Trial::pairs)
      .def_ro("seconds", &Trial::seconds)
      .def_ro("reference_seconds", &Trial::reference_seconds)
      .def_ro("gain", &Trial::gain)
      .def_ro("spread", &Trial::spread);
  def_repr(trial, {"name", "revision", "verdict", "detail", "pairs", "seconds", "reference_seconds",
                   "gain", "spread"});

  nb::class_<Report> report(module, "Report");
  report.def_ro("operation", &Report::operation)
      .def_ro("device", &Report::device)
      .def_ro("build", &Report::build)
      .def_ro("call", &Report::call)
      .def_ro("winner", &Report::winner)
      .def_ro("reason", &Report::reason)
      .def_ro("decided_at", &Report::decided_at)
      .def_ro("relative_tolerance", &Report::relative_tolerance)
      .def_ro("absolute_tolerance", &Report::absolute_tolerance)
      .def_prop_ro("trials", [](const Report& self) { return self.trials; })
      .def(
          "applies_to",
          [](const Report& self, const DeviceName& device) { return self.applies_to(device); },
          "device"_a, ReleaseGil())
      .def("text", &Report::text)
      .def("__str__", &Report::text);
  def_repr(report, {"operation", "call", "winner", "reason"});
  module.def("reports", &autotune::reports, ReleaseGil());

  module.def(
      "save",
      [](nb::handle path, const std::optional<std::vector<Report>>& decisions) {
        const std::string file = to_path(path);
        without_gil([&] { autotune::save(file, decisions ? *decisions : autotune::reports()); });
      },
      "path"_a, "decisions"_a = nb::none());
  module.def(
      "load",
      [](nb::handle path) {
        const std::string file = to_path(path);
        return without_gil([&] { return autotune::load(file); });
      },
      "path"_a);
}

}  // namespace

void bind_autotune(nb::module_& module) {
  nb::module_ tuning = module.def_submodule("_autotune");
  nb::enum_<autotune::Mode>(tuning, "Mode")
      .value("off", autotune::Mode::off)
      .value("cached", autotune::Mode::cached)
      .value("explore", autotune::Mode::explore);
  tuning.def("mode", &autotune::mode, ReleaseGil());
  tuning.def("set_mode", &autotune::set_mode, "mode"_a, ReleaseGil());
  bind_tuning_policy(tuning);
  bind_tuning_reports(tuning);
  tuning.def("reset", &autotune::reset, ReleaseGil());
  tuning.def("clear", &autotune::clear, ReleaseGil());
}

}  // namespace heddle::python
