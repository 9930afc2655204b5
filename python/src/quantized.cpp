// Quantised weights.
#include <nanobind/stl/pair.h>

#include "operators.h"

namespace heddle::python {

using blas::parse_format;

void bind_quantized(Operators& bind, nb::module_& module) {
  using Weight = const QuantizedWeight&;
  const auto none = nb::none();
  nb::class_<QuantizedWeight>(module, "QuantizedWeight")
      .def(
          "__init__",
          [](QuantizedWeight* self, std::string_view format, Self codes, Optional scales,
             Optional zeros) {
            new (self) QuantizedWeight(parse_format(format), codes, or_undefined(scales),
                                       or_undefined(zeros));
          },
          "format"_a, "codes"_a, "scales"_a = none, "zeros"_a = none, ReleaseGil())
      .def_static(
          "from_blocks",
          [](std::string_view format, Self blocks) {
            return QuantizedWeight::from_blocks(parse_format(format), blocks);
          },
          "format"_a, "blocks"_a, ReleaseGil())
      .def_static(
          "from_codes",
          [](std::string_view format, Self codes, Self scales, Optional zeros) {
            return QuantizedWeight::from_codes(parse_format(format), codes, scales,
                                               or_undefined(zeros));
          },
          "format"_a, "codes"_a, "scales"_a, "zeros"_a = none, ReleaseGil())
      .def_static("from_awq", QuantizedWeight::from_awq, "qweight"_a, "qzeros"_a, "scales"_a,
                  ReleaseGil())
      .def_static("from_bitsandbytes", QuantizedWeight::from_bitsandbytes, "packed"_a, "absmax"_a,
                  "shape"_a, "block_size"_a = 64, ReleaseGil())
      .def("to_bitsandbytes", &QuantizedWeight::to_bitsandbytes, "block_size"_a = 64, ReleaseGil())
      .def_static(
          "quantize",
          [](Self weight, std::string_view format, std::int64_t group_size) {
            return QuantizedWeight::quantize(weight, parse_format(format), group_size);
          },
          "weight"_a, "format"_a, "group_size"_a, ReleaseGil())
      .def_prop_ro("format", [](Weight self) { return blas::to_string(self.format()); })
      .def_prop_ro("shape", [](Weight self) { return std::pair(self.shape()[0], self.shape()[1]); })
      .def_prop_ro("group_size", &QuantizedWeight::group_size)
      .def_prop_ro("codes", [](Weight self) { return self.codes(); })
      .def_prop_ro("scales", [](Weight self) { return or_none(self.scales()); })
      .def_prop_ro("zeros", [](Weight self) { return or_none(self.zeros()); })
      .def(
          "to", [](Weight self, const DeviceName& device) { return self.to(device); }, "device"_a,
          ReleaseGil())
      .def("dequantize", &QuantizedWeight::dequantize, "dtype"_a = DType::f32, ReleaseGil());
  bind.layer(
      "quantized_linear",
      [](Self x, Weight weight, Optional bias) {
        return quantized_linear(x, weight, or_undefined(bias));
      },
      "input"_a, "weight"_a, "bias"_a = none);
  bind.layer("fake_quantize", fake_quantize, "input"_a, "scale"_a, "bits"_a, nb::kw_only(),
             "signed"_a = true, "gradient_factor"_a = 1.0);
}

}  // namespace heddle::python
