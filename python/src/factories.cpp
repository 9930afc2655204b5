// Making tensors.
#include "factories.h"

namespace heddle::python {
namespace {

/// `name(*size)`, `name_like(input)` and `tensor.new_name(*size)`.
void bind_sized(Operators& bind, const std::string& name,
                Tensor (*make)(const Shape&, const TensorOptions&),
                Tensor (*make_like)(Self, const TensorOptions&)) {
  const auto sized = [make](const nb::args& sizes, MaybeDType dtype, MaybeDevice device,
                            bool requires_grad) {
    const Shape shape = to_shape(sizes);
    return without_gil([&] { return make(shape, to_options(dtype, device, requires_grad)); });
  };
  const auto dtype = "dtype"_a = nb::none();
  const auto device = "device"_a = nb::none();
  const auto requires_grad = "requires_grad"_a = false;
  bind_factory<const Shape&>(bind.functions, name.c_str(), make, "size"_a);
  bind.functions.def(name.c_str(), sized, "size"_a, dtype, device, requires_grad);
  bind_factory<Self>(bind.functions, (name + "_like").c_str(), make_like, "input"_a);
  bind.tensor.def(
      ("new_" + name).c_str(),
      [sized](Self self, const nb::args& sizes, MaybeDType type, MaybeDevice place, bool required) {
        return sized(sizes, type.value_or(self.dtype()),
                     place.value_or(DeviceName{self.device().name()}), required);
      },
      "size"_a, dtype, device, requires_grad);
}

void bind_sequences(Operators& bind) {
  using Count = std::int64_t;
  using Options = const TensorOptions&;
  bind_factory<Scalar>(bind.functions, "arange", nb::overload_cast<Scalar, Options>(arange),
                       "end"_a);
  bind_factory<Scalar, Scalar, Scalar>(bind.functions, "arange",
                                       nb::overload_cast<Scalar, Scalar, Scalar, Options>(arange),
                                       "start"_a, "end"_a, "step"_a = nb::int_(1));
  bind_factory<double, double, Count>(bind.functions, "linspace", linspace, "start"_a, "end"_a,
                                      "steps"_a);
  bind_factory<double, double, Count, double>(bind.functions, "logspace", logspace, "start"_a,
                                              "end"_a, "steps"_a, "base"_a = 10.0);
  bind_factory<Count, std::optional<Count>>(
      bind.functions, "eye",
      [](Count n, std::optional<Count> m, Options options) {
        return eye(n, m.value_or(n), options);
      },
      "n"_a, "m"_a = nb::none());
}

}  // namespace

void bind_factories(Operators& bind) {
  bind_sized(bind, "empty", empty, empty_like);
  bind_sized(bind, "zeros", zeros, zeros_like);
  bind_sized(bind, "ones", ones, ones_like);
  bind_factory<const Shape&, Scalar>(bind.functions, "full", full, "size"_a, "fill_value"_a);
  bind_factory<Self, Scalar>(bind.functions, "full_like", full_like, "input"_a, "fill_value"_a);
  bind.method(
      "new_full",
      [](Self self, const Shape& shape, Scalar value, MaybeDType dtype, MaybeDevice device,
         bool requires_grad) {
        return full(
            shape, value,
            {dtype.value_or(self.dtype()), device ? *device : self.device(), requires_grad});
      },
      "size"_a, "fill_value"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      "requires_grad"_a = false);
  bind_sequences(bind);
}

}  // namespace heddle::python
