// Scans, and reductions of segments.
#include <nanobind/stl/function.h>

#include "operators.h"

namespace heddle::python {
namespace {

Reduce parse_reduce(std::string_view name) {
  return parse_choice<Reduce>("reduction", name, {"sum", "prod", "min", "max", "mean"});
}

Tensor reduce_segments(Self data, std::string_view name, Optional lengths, Optional offsets,
                       int axis, bool unsafe) {
  HEDDLE_REQUIRE(lengths.has_value() != offsets.has_value(),
                 "segment_reduce: give the lengths or the offsets");
  if (offsets) return segment_reduce(data, parse_reduce(name), *offsets, axis);
  HEDDLE_REQUIRE(lengths->dim() == 1, "segment_reduce: the lengths must be a vector");
  HEDDLE_REQUIRE(unsafe || sum(*lengths).item<std::int64_t>() == data.size(axis),
                 "segment_reduce: the lengths do not add up to the axis's size, {}",
                 data.size(axis));
  return segment_reduce(data, parse_reduce(name), pad(cumsum(*lengths, -1), {1, 0}), axis);
}

}  // namespace

void bind_scans(Operators& bind, nb::module_& module) {
  for (const auto& [name, scan] : {std::pair{"cumsum", &cumsum}, {"cumprod", &cumprod}}) {
    bind.both(
        name,
        [scan = scan](Self x, int dim, std::optional<DType> dtype) {
          return in_dtype(x, dtype, [&](Self y) { return scan(y, dim); });
        },
        "dim"_a, nb::kw_only(), "dtype"_a = nb::none());
  }
  bind.both("cummax", cummax, "dim"_a);
  bind.both("cummin", cummin, "dim"_a);
  bind.both(
      "exclusive_scan",
      [](Self x, int dim, std::string_view name) {
        return exclusive_scan(x, dim, parse_reduce(name));
      },
      "dim"_a, "reduce"_a = "sum");
  bind.function("segment_reduce", reduce_segments, "data"_a, "reduce"_a, nb::kw_only(),
                "lengths"_a = nb::none(), "offsets"_a = nb::none(), "axis"_a = 0,
                "unsafe"_a = false);
  module.def("associative_scan", associative_scan, ReleaseGil());
  module.def("associative_reduce", associative_reduce, ReleaseGil());
}

}  // namespace heddle::python
