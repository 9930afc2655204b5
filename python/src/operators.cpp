// Operators, as functions of the module and as methods.
#include "bindings.h"

namespace heddle::python {
namespace {

using Self = const Tensor&;
using Other = const TensorOrScalar&;
using Optional = const std::optional<Tensor>&;

Tensor or_undefined(Optional tensor) { return tensor.value_or(Tensor()); }

class Binder {
 public:
  Binder(nb::module_& module, nb::class_<Tensor>& tensor) : module_(module), tensor_(tensor) {}

  /// Binds `heddle.name(input, ...)` and `input.name(...)`.
  template <class Function, class... Arguments>
  void both(const char* name, Function function, const Arguments&... arguments) {
    module_.def(name, function, "input"_a, arguments..., ReleaseGil());
    tensor_.def(name, function, arguments..., ReleaseGil());
  }

  void unary(const char* name, Tensor (*function)(Self), const char* symbol = nullptr) {
    both(name, function);
    if (symbol != nullptr) tensor_.def(symbol, function, ReleaseGil());
  }

  void binary(const char* name, Tensor (*function)(Other, Other), const char* symbol = nullptr,
              const char* reflected = nullptr) {
    both(name, function, "other"_a);
    if (symbol != nullptr) tensor_.def(symbol, function, nb::is_operator(), ReleaseGil());
    if (reflected == nullptr) return;
    tensor_.def(
        reflected, [function](Other self, Other other) { return function(other, self); },
        nb::is_operator(), ReleaseGil());
  }

  void in_place(const char* name, Self (Tensor::*method)(Other) const, const char* symbol) {
    for (const char* spelling : {name, symbol})
      tensor_.def(spelling, method, "other"_a, nb::rv_policy::none, ReleaseGil());
  }

  void reduction(const char* name, Tensor (*function)(Self, const Dims&, bool)) {
    const auto keepdim = "keepdim"_a = false;
    both(
        name, [function](Self x, int dim, bool keep) { return function(x, {dim}, keep); }, "dim"_a,
        keepdim);
    both(
        name,
        [function](Self x, const std::optional<Dims>& dims, bool keep) {
          return function(x, dims.value_or(Dims{}), keep);
        },
        "dim"_a = nb::none(), keepdim);
  }

 private:
  nb::module_& module_;
  nb::class_<Tensor>& tensor_;
};

void bind_pointwise(Binder& bind) {
  bind.binary("add", add, "__add__", "__radd__");
  bind.binary("sub", sub, "__sub__", "__rsub__");
  bind.binary("mul", mul, "__mul__", "__rmul__");
  bind.binary("div", div, "__truediv__", "__rtruediv__");
  bind.binary("pow", pow, "__pow__", "__rpow__");
  bind.binary("maximum", maximum);
  bind.binary("minimum", minimum);
  bind.binary("eq", eq, "__eq__");
  bind.binary("ne", ne, "__ne__");
  bind.binary("lt", lt, "__lt__");
  bind.binary("le", le, "__le__");
  bind.binary("gt", gt, "__gt__");
  bind.binary("ge", ge, "__ge__");
  bind.in_place("add_", &Tensor::add_, "__iadd__");
  bind.in_place("sub_", &Tensor::sub_, "__isub__");
  bind.in_place("mul_", &Tensor::mul_, "__imul__");
  bind.in_place("div_", &Tensor::div_, "__itruediv__");
  bind.in_place("pow_", &Tensor::pow_, "__ipow__");
  bind.unary("neg", neg, "__neg__");
  bind.unary("abs", abs, "__abs__");
  bind.unary("exp", exp);
  bind.unary("log", log);
  bind.unary("sqrt", sqrt);
  bind.unary("rsqrt", rsqrt);
  bind.unary("sin", sin);
  bind.unary("cos", cos);
  bind.unary("tanh", tanh);
  bind.unary("sigmoid", sigmoid);
  bind.unary("relu", relu);
}

void bind_layers(nb::module_& module) {
  const auto none = nb::none();
  module.def("silu", silu, "input"_a, ReleaseGil());
  module.def(
      "linear",
      [](Self x, Self weight, Optional bias) { return linear(x, weight, or_undefined(bias)); },
      "input"_a, "weight"_a, "bias"_a = none, ReleaseGil());
  module.def(
      "fused_linear",
      [](Self x, Self weight, Optional norm_weight, float norm_eps, Optional bias, bool swiglu,
         Optional angles, std::int64_t rotated, Optional cache, Optional slots, Optional residual,
         std::optional<DType> dtype) {
        const LinearHeads heads{or_undefined(angles), rotated, or_undefined(cache),
                                or_undefined(slots)};
        return fused_linear(x, weight,
                            {or_undefined(norm_weight), norm_eps, or_undefined(bias), swiglu, heads,
                             or_undefined(residual), dtype});
      },
      "input"_a, "weight"_a, nb::kw_only(), "norm_weight"_a = none,
      "norm_eps"_a = LinearFusion().norm_epsilon, "bias"_a = none, "swiglu"_a = false,
      "angles"_a = none, "rotated"_a = 0, "cache"_a = none, "slots"_a = none, "residual"_a = none,
      "dtype"_a = none, ReleaseGil());
  module.def(
      "rms_norm",
      [](Self x, Optional weight, float eps) { return rms_norm(x, or_undefined(weight), eps); },
      "input"_a, "weight"_a.none(), "eps"_a, ReleaseGil());
  module.def("embedding", embedding, "input"_a, "weight"_a, ReleaseGil());
  module.def("rotary_angles", rotary_angles, "positions"_a, "frequencies"_a, ReleaseGil());
  module.def("rotate", rotate, "input"_a, "angles"_a, ReleaseGil());
  module.def(
      "paged_attention",
      [](Self queries, Self cache, Self page_table, Self sequences, Self positions,
         std::optional<float> scale) {
        return paged_attention(queries, {cache, page_table, sequences, positions}, scale);
      },
      "queries"_a, "cache"_a, "page_table"_a, "sequences"_a, "positions"_a, "scale"_a = none,
      ReleaseGil());
  module.def(
      "cache_slots",
      [](Self cache, Self page_table, Self sequences, Self positions) {
        return cache_slots({cache, page_table, sequences, positions});
      },
      "cache"_a, "page_table"_a, "sequences"_a, "positions"_a, ReleaseGil());
  module.def("sample", sample, "logits"_a, "temperatures"_a, "seeds"_a, "draws"_a, ReleaseGil());
}

}  // namespace

void bind_operators(nb::module_& module, nb::class_<Tensor>& tensor) {
  Binder bind(module, tensor);
  bind_pointwise(bind);
  bind.reduction("sum", sum);
  bind.reduction("mean", mean);
  bind.reduction("amax", amax);
  bind.both("argmax", argmax, "dim"_a = nb::none(), "keepdim"_a = false);
  bind.both("softmax", softmax, "dim"_a);
  bind.both("matmul", matmul, "other"_a);
  tensor.def("__matmul__", matmul, nb::is_operator(), ReleaseGil());
  module.def("where", where, "condition"_a, "input"_a, "other"_a, ReleaseGil());
  module.def("cat", cat, "tensors"_a, "dim"_a = 0, ReleaseGil());
  bind_layers(module);
}

}  // namespace heddle::python
