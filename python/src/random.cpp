// Generators and random tensors.
#include "factories.h"

namespace heddle::python {
namespace {

using Source = const MaybeGenerator&;

/// As `bind_factory`, with a generator after the options.
template <class... Parameters, class Make, class... Arguments>
void bind_drawing(Operators& bind, const char* name, Make make, const Arguments&... arguments) {
  bind.function(
      name,
      [make](Parameters... given, Source generator, MaybeDType dtype, MaybeDevice device,
             bool requires_grad) {
        return make(given..., to_options(dtype, device, requires_grad), generator);
      },
      arguments..., nb::kw_only(), "generator"_a = nb::none(), "dtype"_a = nb::none(),
      "device"_a = nb::none(), "requires_grad"_a = false);
}

/// `name(*size)` and `name_like(input)`.
void bind_sized_drawing(Operators& bind, const std::string& name,
                        Tensor (*make)(const Shape&, const TensorOptions&, Source),
                        Tensor (*make_like)(Self, const TensorOptions&, Source)) {
  bind_drawing<const Shape&>(bind, name.c_str(), make, "size"_a);
  bind.functions.def(
      name.c_str(),
      [make](const nb::args& sizes, Source generator, MaybeDType dtype, MaybeDevice device,
             bool requires_grad) {
        const Shape shape = to_shape(sizes);
        return without_gil(
            [&] { return make(shape, to_options(dtype, device, requires_grad), generator); });
      },
      "size"_a, "generator"_a = nb::none(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      "requires_grad"_a = false);
  bind_drawing<Self>(bind, (name + "_like").c_str(), make_like, "input"_a);
}

void bind_generator(Operators& bind, nb::module_& module) {
  const auto device = "device"_a = "cpu";
  const auto seeded = [](const Generator& self, auto seed) {
    self.manual_seed(seed);
    return &self;
  };
  nb::class_<Generator>(module, "Generator")
      .def(
          "__init__", [](Generator* self, const DeviceName& place) { new (self) Generator(place); },
          device, ReleaseGil())
      .def_prop_ro("device", &Generator::device)
      .def(
          "manual_seed",
          [=](const Generator& self, std::uint64_t seed) { return seeded(self, seed); }, "seed"_a,
          nb::rv_policy::none, ReleaseGil())
      .def(
          "manual_seed",
          [=](const Generator& self, std::int64_t seed) { return seeded(self, seed); }, "seed"_a,
          nb::rv_policy::none, ReleaseGil())
      .def("initial_seed", &Generator::initial_seed, ReleaseGil())
      .def("get_state", &Generator::get_state, ReleaseGil())
      .def(
          "set_state",
          [](const Generator& self, Self state) {
            self.set_state(state);
            return &self;
          },
          "new_state"_a, nb::rv_policy::none, ReleaseGil());
  const auto seed_all = [](std::uint64_t seed) {
    manual_seed(seed);
    return Generator::of(Device("cpu"));
  };
  bind.function("manual_seed", seed_all, "seed"_a);
  bind.function("manual_seed", [=](std::int64_t seed) { return seed_all(seed); }, "seed"_a);
  bind.function(
      "initial_seed", [](const DeviceName& place) { return Generator::of(place).initial_seed(); },
      device);
  bind.function(
      "get_rng_state", [](const DeviceName& place) { return Generator::of(place).get_state(); },
      device);
  bind.function(
      "set_rng_state",
      [](Self state, const DeviceName& place) { Generator::of(place).set_state(state); },
      "new_state"_a, device);
}

}  // namespace

void bind_random(Operators& bind, nb::module_& module) {
  using Count = std::int64_t;
  using Options = const TensorOptions&;
  bind_generator(bind, module);
  bind_sized_drawing(bind, "rand", rand, rand_like);
  bind_sized_drawing(bind, "randn", randn, randn_like);
  bind_drawing<Count, const Shape&>(
      bind, "randint",
      [](Count high, const Shape& shape, Options options, Source source) {
        return randint(0, high, shape, options, source);
      },
      "high"_a, "size"_a);
  bind_drawing<Count, Count, const Shape&>(bind, "randint", randint, "low"_a, "high"_a, "size"_a);
  bind_drawing<Count>(bind, "randperm", randperm, "n"_a);
  bind_drawing<double, double, const Shape&>(
      bind, "normal",
      [](double mean, double deviation, const Shape& shape, Options options, Source source) {
        const Tensor values =
            empty(shape, {options.dtype, options.device}).normal_(mean, deviation, source);
        return values.requires_grad_(options.requires_grad);
      },
      "mean"_a, "std"_a, "size"_a);
  bind_drawing<Self, Count, Count>(bind, "randint_like", randint_like, "input"_a, "low"_a,
                                   "high"_a);
  bind_drawing<Self, Count>(
      bind, "randint_like",
      [](Self model, Count high, Options options, Source source) {
        return randint_like(model, 0, high, options, source);
      },
      "input"_a, "high"_a);
  const auto generator = "generator"_a = nb::none();
  bind.both("bernoulli", bernoulli, nb::kw_only(), generator);
  bind.both(
      "bernoulli",
      [](Self x, double chance, Source source) { return empty_like(x).bernoulli_(chance, source); },
      "p"_a, nb::kw_only(), generator);
  bind.function("normal", normal, "mean"_a, "std"_a = nb::float_(1.0), nb::kw_only(), generator);
  bind.method(
      "random_",
      [](Self x, Count high, Source source) -> const Tensor& { return x.random_(0, high, source); },
      "to"_a, nb::kw_only(), generator);
  bind.method("random_", &Tensor::random_, "from_"_a, "to"_a, nb::kw_only(), generator);
  bind.both("multinomial", multinomial, "num_samples"_a, "replacement"_a = false, nb::kw_only(),
            generator);
  bind.method("bernoulli_", &Tensor::bernoulli_, "p"_a = nb::float_(0.5), nb::kw_only(), generator);
  bind.method("uniform_", &Tensor::uniform_, "from_"_a = 0.0, "to"_a = 1.0, nb::kw_only(),
              generator);
  bind.method("normal_", &Tensor::normal_, "mean"_a = 0.0, "std"_a = 1.0, nb::kw_only(), generator);
  bind.method("exponential_", &Tensor::exponential_, "lambd"_a = 1.0, nb::kw_only(), generator);
  bind.layer(
      "dropout",
      [](Self x, double probability, bool training, bool in_place, Source source) {
        const Tensor out = dropout(x, probability, training, source);
        return in_place && !out.is_same(x) ? x.copy_(out) : out;
      },
      "input"_a, "p"_a = 0.5, "training"_a = true, "inplace"_a = false, nb::kw_only(), generator);
}

}  // namespace heddle::python
