// Devices, streams and events.
#include "bindings.h"
#include "runtime/interruptible.h"
#include "runtime/stream_state.h"

namespace heddle::python {
namespace {

std::vector<Device> present_devices() {
  std::vector<Device> all;
  for (const BackendReport& report : find_devices())
    all.insert(all.end(), report.devices.begin(), report.devices.end());
  return all;
}

// Ctrl-C ends each of these waits.

void wait_for_event(const Event& event) {
  runtime::poll_until([&] { return event.done(); });
  event.wait();
}

void wait_for_stream(const Stream& stream) {
  runtime::StreamState& state = runtime::Access::state(stream);
  state.require_no_capture("synchronize");
  state.flush();
  runtime::poll_until_idle(stream);
  stream.synchronize();
}

void wait_for_device(const Device& device) {
  runtime::DeviceState& state = runtime::Access::state(device);
  state.require_no_capture("synchronize");
  const runtime::Streams streams = state.streams();
  for (const auto& stream : streams) stream->flush();
  for (const auto& stream : streams) runtime::poll_until_idle(runtime::Access::stream(stream));
  device.synchronize();
}

}  // namespace

void bind_runtime(nb::module_& module) {
  nb::class_<KernelStats>(module, "KernelStats")
      .def_ro("compiled", &KernelStats::compiled)
      .def_ro("from_disk", &KernelStats::from_disk)
      .def_ro("launches", &KernelStats::launches);

  nb::class_<Device>(module, "Device")
      .def(nb::init<std::string_view>(), "name"_a)
      .def(nb::init<const Device&>(), "name"_a)
      .def_static("best", &Device::best)
      .def_prop_ro("name", &Device::name)
      .def_prop_ro("type", [](const Device& self) { return self.target().backend; })
      .def_prop_ro("description", &Device::description)
      .def_prop_ro("processors", [](const Device& device) { return device.target().processors; })
      .def("stream", &Device::stream)
      .def("synchronize", wait_for_device, ReleaseGil())
      .def("kernel_stats", &Device::kernel_stats)
      .def("memory_stats", &Device::memory_stats)
      .def("memory_info", &Device::memory_info)
      .def("memory_guard", &Device::memory_guard)
      .def("reset_peak", &Device::reset_peak)
      .def(
          "adopt_stream",
          [](const Device& self, std::uintptr_t handle, nb::object owner) {
            return self.adopt_stream(reinterpret_cast<void*>(handle),
                                     share_object(std::move(owner)));
          },
          "native_handle"_a, "owner"_a = nb::none())
      .def("empty_cache", &Device::empty_cache, ReleaseGil())
      .def(
          "__eq__", [](const Device& a, const Device& b) { return a == b; }, nb::is_operator(),
          "other"_a.noconvert())
      .def("__hash__", [](const Device& self) { return nb::hash(nb::cast(self.name())); })
      .def("__str__", &Device::name)
      .def("__repr__", [](const Device& self) { return "Device('" + self.name() + "')"; });
  module.def("devices", present_devices);

  nb::class_<Event>(module, "Event")
      .def("done", &Event::done)
      .def("wait", wait_for_event, ReleaseGil())
      .def(
          "seconds_since",
          [](const Event& self, const Event& start) {
            wait_for_event(self);
            return self.seconds_since(start);
          },
          "start"_a, ReleaseGil());

  nb::class_<Stream>(module, "Stream")
      .def(
          "__init__",
          [](Stream* self, const DeviceName& device, int priority) {
            new (self) Stream(device, priority);
          },
          "device"_a, "priority"_a = 0)
      .def_prop_ro("priority", &Stream::priority)
      .def_prop_ro("device", &Stream::device)
      .def_prop_ro(
          "native_handle",
          [](const Stream& self) { return reinterpret_cast<std::uintptr_t>(self.native_handle()); },
          ReleaseGil())
      .def(
          "__eq__", [](const Stream& a, const Stream& b) { return a == b; }, nb::is_operator())
      .def("__hash__", [](const Stream& self) { return runtime::Access::state(self).number(); })
      .def("record", &Stream::record, ReleaseGil())
      .def("wait", &Stream::wait, "event"_a, ReleaseGil())
      .def("synchronize", wait_for_stream, ReleaseGil());
}

}  // namespace heddle::python
