// Optimizers. A rule is its name and a dict of its fields; `heddle.optim` gives PyTorch's classes.
#include <nanobind/stl/map.h>

#include "modules.h"
#include "optim/rules.h"
#include "runtime/no_capture.h"

namespace heddle::python {
namespace {

using optim::GradScaler;
using optim::LrSchedule;
using optim::Optimizer;
using Fields = std::map<std::string, double>;
using NamedRule = std::pair<std::string, Fields>;
using GivenGroup = std::pair<std::vector<Tensor>, NamedRule>;

optim::Rule to_rule(NamedRule named) {
  auto& [name, given] = named;
  optim::Rule rule = optim::rule_named(name);
  for (const optim::Field& field : optim::fields_of(rule)) {
    if (const auto value = given.extract(field.name)) field.set(value.mapped());
  }
  HEDDLE_REQUIRE(given.empty(), "{}: there is no setting {}", name, given.begin()->first);
  return rule;
}

nb::dict settings_of(optim::Rule rule) {
  nb::dict settings;
  for (const optim::Field& field : optim::fields_of(rule))
    settings[field.name] = field.flag != nullptr ? nb::cast(*field.flag) : nb::cast(*field.number);
  return settings;
}

std::string describe_schedule(const LrSchedule& schedule) {
  const std::vector<double> numbers = optim::ScheduleCodec::encode(schedule);
  const char* kind =
      std::array{"constant", "step", "linear", "cosine"}.at(static_cast<int>(numbers[0]));
  return fmt::format("LrSchedule.{}({}){}", kind,
                     numbers[0] == 0 ? "" : fmt::format("{}, {}", numbers[1], numbers[2]),
                     numbers[3] == 0 ? "" : fmt::format(".with_warmup({})", numbers[3]));
}

template <class T>
nb::class_<T> with_state_dict(nb::class_<T> type) {
  return type
      .def("state_dict",
           [](const T& self) {
             return to_state_dict(without_gil([&] { return self.state_dict(); }));
           })
      .def(
          "load_state_dict",
          [](T& self, nb::handle state) {
            const NamedTensors tensors = from_state_dict(state);
            without_gil([&] { self.load_state_dict(tensors); });
          },
          "state_dict"_a);
}

void bind_optimizer(nb::module_& module) {
  using Most = std::optional<double>;
  with_state_dict(nb::class_<Optimizer>(module, "Optimizer"))
      .def(
          "__init__",
          [](Optimizer* self, const std::vector<GivenGroup>& given, const LrSchedule& schedule,
             Most most, const std::optional<dist::Group>& shard_over) {
            std::vector<optim::ParameterGroup> groups;
            groups.reserve(given.size());
            for (const auto& [parameters, rule] : given)
              groups.push_back({parameters, to_rule(rule)});
            without_gil([&] { new (self) Optimizer(groups, {schedule, most}, shard_over); });
          },
          "groups"_a, "schedule"_a, "max_grad_norm"_a.none(), "shard_over"_a.none())
      .def("full_state_dict",
           [](const Optimizer& self) {
             return to_state_dict(without_gil([&] { return self.full_state_dict(); }));
           })
      .def("step", &Optimizer::step, ReleaseGil())
      .def("zero_grad", &Optimizer::zero_grad, ReleaseGil())
      .def("accumulate", &Optimizer::accumulate, "weight"_a, ReleaseGil())
      .def("drop_accumulated", &Optimizer::drop_accumulated, ReleaseGil())
      .def(
          "add_group",
          [](Optimizer& self, const GivenGroup& group) {
            self.add_group({group.first, to_rule(group.second)});
          },
          ReleaseGil())
      .def(
          "set_rule",
          [](Optimizer& self, std::size_t group, const NamedRule& rule) {
            self.set_rule(group, to_rule(rule));
          },
          ReleaseGil())
      .def("settings", [](const Optimizer& self,
                          std::size_t group) { return settings_of(self.groups().at(group).rule); })
      .def("parameters", [](const Optimizer& self,
                            std::size_t group) { return self.groups().at(group).parameters; })
      .def(
          "set_options",
          [](Optimizer& self, const LrSchedule& schedule, Most most) {
            self.set_options({schedule, most});
          },
          "schedule"_a, "max_grad_norm"_a.none())
      .def("schedule", [](const Optimizer& self) { return self.options().schedule; })
      .def("max_grad_norm", [](const Optimizer& self) { return self.options().max_grad_norm; })
      .def("grad_norm", &Optimizer::grad_norm, ReleaseGil())
      .def("steps_taken", &Optimizer::steps_taken, ReleaseGil())
      .def("scheduled_lr", &Optimizer::scheduled_lr, ReleaseGil());
}

}  // namespace

void bind_optim(nb::module_& module) {
  nb::class_<LrSchedule>(module, "LrSchedule")
      .def_static("constant", &LrSchedule::constant)
      .def_static("step", &LrSchedule::step, "period"_a, "gamma"_a = 0.1)
      .def_static("exponential", &LrSchedule::exponential, "gamma"_a)
      .def_static("linear", &LrSchedule::linear, "steps"_a, "end"_a = 0.0)
      .def_static("cosine", &LrSchedule::cosine, "steps"_a, "end"_a = 0.0)
      .def("__repr__", describe_schedule)
      .def("with_warmup", &LrSchedule::with_warmup, "steps"_a)
      .def("at", nb::overload_cast<std::int64_t>(&LrSchedule::at, nb::const_), "steps_taken"_a);
  bind_optimizer(module);
  module.def("require_no_capture", runtime::require_no_capture);
  module.def("clip_grad_norm_", optim::clip_grad_norm_, ReleaseGil());
  with_state_dict(nb::class_<GradScaler>(module, "GradScaler"))
      .def(
          "__init__",
          [](GradScaler* self, const DeviceName& device, double scale, double growth,
             double backoff, std::int32_t interval) {
            without_gil([&] { new (self) GradScaler(device, {scale, growth, backoff, interval}); });
          })
      .def("scale", &GradScaler::scale, ReleaseGil())
      .def("unscale_", &GradScaler::unscale_, ReleaseGil())
      .def("step", &GradScaler::step, ReleaseGil())
      .def("update", &GradScaler::update, ReleaseGil())
      .def("get_scale", &GradScaler::get_scale, ReleaseGil());
}

}  // namespace heddle::python
