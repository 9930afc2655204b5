#include "modules.h"

namespace heddle::python {

void bind_fake_quantize(nb::module_& module) {
  using nn::FakeQuantize;
  module_class<FakeQuantize, nn::Layer>(module, "FakeQuantize")
      .def(
          "__init__",
          [](FakeQuantize* self, Self sample, int bits, bool is_signed, std::optional<int> axis,
             std::optional<std::int64_t> group_size) {
            new (self) FakeQuantize(sample, {bits, is_signed, axis, group_size});
          },
          "sample"_a, "bits"_a = 8, nb::kw_only(), "signed"_a = true, "axis"_a = nb::none(),
          "group_size"_a = nb::none(), ReleaseGil())
      .def("calibrate", &FakeQuantize::calibrate, "sample"_a, ReleaseGil())
      .def_prop_ro("bits", [](const FakeQuantize& self) { return self.options().bits; });
}

}  // namespace heddle::python
