// Making tensors, and loading them from files.
#include <heddle/io.h>

#include "operators.h"

namespace heddle::python {
namespace {

using MaybeDType = std::optional<DType>;
using MaybeDevice = const std::optional<DeviceName>&;

nb::typed<nb::dict, nb::str, Tensor> load(nb::handle path, MaybeDevice device) {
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

/// Binds `make`, whose last parameter is the options, with those as keywords.
template <class... Parameters, class Make, class... Arguments>
void bind_factory(Operators& bind, const char* name, Make make, const Arguments&... arguments) {
  bind.function(
      name,
      [make](Parameters... given, MaybeDType dtype, MaybeDevice device, bool requires_grad) {
        return make(given..., to_options(dtype, device, requires_grad));
      },
      arguments..., nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      "requires_grad"_a = false);
}

/// `name(*size)`, `name_like(input)` and, unless it is random, `tensor.new_name(*size)`.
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
  bind_factory<const Shape&>(bind, name.c_str(), make, "size"_a);
  bind.functions.def(name.c_str(), sized, "size"_a, dtype, device, requires_grad);
  bind_factory<Self>(bind, (name + "_like").c_str(), make_like, "input"_a);
  if (name.starts_with("rand")) return;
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
  bind_factory<Scalar>(bind, "arange", nb::overload_cast<Scalar, Options>(arange), "end"_a);
  bind_factory<Scalar, Scalar, Scalar>(bind, "arange",
                                       nb::overload_cast<Scalar, Scalar, Scalar, Options>(arange),
                                       "start"_a, "end"_a, "step"_a = nb::int_(1));
  bind_factory<double, double, Count>(bind, "linspace", linspace, "start"_a, "end"_a, "steps"_a);
  bind_factory<double, double, Count, double>(bind, "logspace", logspace, "start"_a, "end"_a,
                                              "steps"_a, "base"_a = 10.0);
  bind_factory<Count, std::optional<Count>>(
      bind, "eye",
      [](Count n, std::optional<Count> m, Options options) {
        return eye(n, m.value_or(n), options);
      },
      "n"_a, "m"_a = nb::none());
}

void bind_random(Operators& bind) {
  using Count = std::int64_t;
  bind_sized(bind, "rand", rand, rand_like);
  bind_sized(bind, "randn", randn, randn_like);
  bind_factory<Count, const Shape&>(
      bind, "randint",
      [](Count high, const Shape& shape, const TensorOptions& options) {
        return randint(0, high, shape, options);
      },
      "high"_a, "size"_a);
  bind_factory<Count, Count, const Shape&>(bind, "randint", randint, "low"_a, "high"_a, "size"_a);
  bind_factory<Count>(bind, "randperm", randperm, "n"_a);
  bind_factory<double, double, const Shape&>(
      bind, "normal",
      [](double mean, double deviation, const Shape& shape, const TensorOptions& options) {
        const Tensor values =
            empty(shape, {options.dtype, options.device}).normal_(mean, deviation);
        return values.requires_grad_(options.requires_grad);
      },
      "mean"_a, "std"_a, "size"_a);
  bind.both("bernoulli", bernoulli);
  bind.method("bernoulli_", &Tensor::bernoulli_, "p"_a = nb::float_(0.5));
  bind.method("uniform_", &Tensor::uniform_, "a"_a = 0.0, "b"_a = 1.0);
  bind.method("normal_", &Tensor::normal_, "mean"_a = 0.0, "std"_a = 1.0);
  bind.function("manual_seed", manual_seed, "seed"_a);
  bind.function("manual_seed", [](std::int64_t seed) { manual_seed(seed); }, "seed"_a);
}

}  // namespace

void bind_factories(Operators& bind) {
  bind_sized(bind, "empty", empty, empty_like);
  bind_sized(bind, "zeros", zeros, zeros_like);
  bind_sized(bind, "ones", ones, ones_like);
  bind_factory<const Shape&, Scalar>(bind, "full", full, "size"_a, "fill_value"_a);
  bind_factory<Self, Scalar>(bind, "full_like", full_like, "input"_a, "fill_value"_a);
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
  bind_random(bind);
  bind.functions.def("load", load, "path"_a, "device"_a = nb::none());
}

}  // namespace heddle::python
