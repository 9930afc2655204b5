// Making tensors, and loading them from files.
#include <heddle/io.h>

#include "bindings.h"

namespace heddle::python {
namespace {

using MaybeDType = std::optional<DType>;
using MaybeDevice = const std::optional<DeviceName>&;

nb::dict load(nb::handle path, MaybeDevice device) {
  const std::string file = to_path(path);
  const TensorOptions options = to_options({}, device);
  const io::Checkpoint checkpoint = without_gil([&] { return io::Checkpoint::open(file); });
  nb::dict tensors;
  for (const std::string& name : checkpoint.names()) {
    const io::StoredTensor& stored = checkpoint.at(name);
    tensors[nb::cast(name)] = without_gil(
        [&] { return from_host(stored.bytes.data(), stored.dtype, stored.shape, options); });
  }
  return tensors;
}

}  // namespace

void bind_factories(nb::module_& module) {
  const auto dtype_argument = "dtype"_a = nb::none();
  const auto device_argument = "device"_a = nb::none();
  const auto sized = [&](const char* name, Tensor (*make)(const Shape&, const TensorOptions&)) {
    module.def(
        name,
        [make](const nb::args& sizes, MaybeDType dtype, MaybeDevice device) {
          const Shape shape = to_shape(sizes);
          return without_gil([&] { return make(shape, to_options(dtype, device)); });
        },
        "size"_a, dtype_argument, device_argument);
  };
  sized("empty", empty);
  sized("zeros", zeros);
  sized("ones", ones);
  sized("rand", rand);
  sized("randn", randn);
  module.def(
      "full",
      [](const Shape& shape, Scalar value, MaybeDType dtype, MaybeDevice device) {
        return full(shape, value, to_options(dtype, device));
      },
      "size"_a, "fill_value"_a, nb::kw_only(), dtype_argument, device_argument, ReleaseGil());
  module.def(
      "arange",
      [](Scalar end, MaybeDType dtype, MaybeDevice device) {
        return arange(end, to_options(dtype, device));
      },
      "end"_a, nb::kw_only(), dtype_argument, device_argument, ReleaseGil());
  module.def(
      "arange",
      [](Scalar start, Scalar end, Scalar step, MaybeDType dtype, MaybeDevice device) {
        return arange(start, end, step, to_options(dtype, device));
      },
      "start"_a, "end"_a, "step"_a = nb::int_(1), nb::kw_only(), dtype_argument, device_argument,
      ReleaseGil());
  module.def("manual_seed", manual_seed, "seed"_a, ReleaseGil());
  module.def("load", load, "path"_a, device_argument);
}

}  // namespace heddle::python
