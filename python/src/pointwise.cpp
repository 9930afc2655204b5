// Pointwise operators, and Python's symbols for them.
#include "base/fail.h"
#include "operators.h"

namespace heddle::python {
namespace {

using Unary = Tensor (*)(Self);
using Binary = Tensor (*)(Other, Other);
using InPlaceBinary = Self (Tensor::*)(Other) const;
using Rounding = const std::optional<std::string>&;

void bind_unary(Operators& bind, const char* name, Unary function,
                Self (Tensor::*in_place)() const) {
  bind.both(name, function);
  bind.method((std::string(name) + '_').c_str(), in_place);
}

void bind_binary(Operators& bind, const char* name, Binary function, InPlaceBinary in_place) {
  // PyTorch names a second operand `other`, but for these.
  const std::string_view text = name;
  const auto other = nb::arg(text == "pow"         ? "exponent"
                             : text == "clamp_min" ? "min"
                             : text == "clamp_max" ? "max"
                                                   : "other");
  bind.both(name, function, other);
  bind.method((std::string(name) + '_').c_str(), in_place, other);
}

/// `__name__`, and with `in_place`, `__rname__` and `__iname__` too.
void bind_symbol(Operators& bind, const char* name, Binary function,
                 InPlaceBinary in_place = nullptr) {
  bind.method(fmt::format("__{}__", name).c_str(), function, nb::is_operator());
  if (in_place == nullptr) return;
  bind.method(
      fmt::format("__r{}__", name).c_str(),
      [function](Other self, Other other) { return function(other, self); }, nb::is_operator());
  bind.method(fmt::format("__i{}__", name).c_str(), in_place, nb::is_operator());
}

void bind_symbols(Operators& bind) {
  bind_symbol(bind, "add", add, &Tensor::add_);
  bind_symbol(bind, "sub", sub, &Tensor::sub_);
  bind_symbol(bind, "mul", mul, &Tensor::mul_);
  bind_symbol(bind, "truediv", div, &Tensor::div_);
  bind_symbol(bind, "floordiv", floor_divide, &Tensor::floor_divide_);
  bind_symbol(bind, "mod", remainder, &Tensor::remainder_);
  bind_symbol(bind, "pow", pow, &Tensor::pow_);
  bind_symbol(bind, "and", bitwise_and, &Tensor::bitwise_and_);
  bind_symbol(bind, "or", bitwise_or, &Tensor::bitwise_or_);
  bind_symbol(bind, "xor", bitwise_xor, &Tensor::bitwise_xor_);
  bind_symbol(bind, "lshift", bitwise_left_shift, &Tensor::bitwise_left_shift_);
  bind_symbol(bind, "rshift", bitwise_right_shift, &Tensor::bitwise_right_shift_);
  bind_symbol(bind, "eq", eq);
  bind_symbol(bind, "ne", ne);
  // Python would go on to compare identities, and answer with a bool.
  const auto refuse = [](Self /*self*/, const nb::int_& /*number*/) -> Tensor {
    throw std::overflow_error("comparison: the integer does not fit 64 bits");
  };
  for (const char* name : {"__eq__", "__ne__"}) bind.tensor.def(name, refuse, nb::is_operator());
  bind_symbol(bind, "lt", lt);
  bind_symbol(bind, "le", le);
  bind_symbol(bind, "gt", gt);
  bind_symbol(bind, "ge", ge);
  bind.method("__neg__", Unary(neg));
  bind.method("__abs__", Unary(abs));
  bind.method("__invert__", Unary(bitwise_not));
  bind.method("__pos__", +[](Self self) { return self; });
}

std::pair<Binary, InPlaceBinary> division(Rounding mode) {
  if (!mode) return {div, &Tensor::div_};
  if (mode == "floor") return {floor_divide, &Tensor::floor_divide_};
  if (mode == "trunc") return {trunc_divide, &Tensor::trunc_divide_};
  fail("div: the rounding mode is '{}', and must be None, 'floor' or 'trunc'", *mode);
}

void bind_arithmetic(Operators& bind) {
  using Scaled = Tensor (*)(Other, Other, Scalar);
  using InPlaceScaled = Self (Tensor::*)(Other, Scalar) const;
  const auto keywords = nb::kw_only();
  bind.both("add", Scaled(add), "other"_a, keywords, "alpha"_a);
  bind.both("sub", Scaled(sub), "other"_a, keywords, "alpha"_a);
  bind.method("add_", InPlaceScaled(&Tensor::add_), "other"_a, keywords, "alpha"_a);
  bind.method("sub_", InPlaceScaled(&Tensor::sub_), "other"_a, keywords, "alpha"_a);
  const auto rounding = "rounding_mode"_a.none();
  bind.both(
      "div", [](Other a, Other b, Rounding mode) { return division(mode).first(a, b); }, "other"_a,
      keywords, rounding);
  bind.method(
      "div_", [](Self a, Other b, Rounding mode) { return (a.*division(mode).second)(b); },
      "other"_a, keywords, rounding);
  const auto value = "value"_a = nb::int_(1);
  bind.both("addcmul", addcmul, "tensor1"_a, "tensor2"_a, keywords, value);
  bind.both("addcdiv", addcdiv, "tensor1"_a, "tensor2"_a, keywords, value);
  bind.method("addcmul_", &Tensor::addcmul_, "tensor1"_a, "tensor2"_a, keywords, value);
  bind.method("addcdiv_", &Tensor::addcdiv_, "tensor1"_a, "tensor2"_a, keywords, value);
  bind.both("lerp", lerp, "end"_a, "weight"_a);
  bind.method("lerp_", &Tensor::lerp_, "end"_a, "weight"_a);
  bind_unary(bind, "square", square, &Tensor::square_);
  bind.both("conj", conj);
  bind.function("complex", complex, "real"_a, "imag"_a);
  bind.function("polar", polar, "abs"_a, "angle"_a);
}

void bind_selections(Operators& bind) {
  const auto none = nb::none();
  bind.function("where", nb::overload_cast<Self, Other, Other>(where), "condition"_a, "input"_a,
                "other"_a);
  bind.method(
      "where", [](Self self, Self condition, Other other) { return where(condition, self, other); },
      "condition"_a, "other"_a);
  bind.both("masked_fill", masked_fill, "mask"_a, "value"_a);
  bind.method("masked_fill_", &Tensor::masked_fill_, "mask"_a, "value"_a);
  for (const std::string name : {"clamp", "clip"}) {
    bind.both(name.c_str(), clamp, "min"_a = none, "max"_a = none);
    bind.method((name + '_').c_str(), &Tensor::clamp_, "min"_a = none, "max"_a = none);
  }
  bind.both("nan_to_num", nan_to_num, "nan"_a = 0.0, "posinf"_a = none, "neginf"_a = none);
  bind.method("nan_to_num_", &Tensor::nan_to_num_, "nan"_a = 0.0, "posinf"_a = none,
              "neginf"_a = none);
  bind.both("isclose", isclose, "other"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8, "equal_nan"_a = false);
}

Gelu to_gelu(const std::string& approximate) {
  HEDDLE_REQUIRE(approximate == "none" || approximate == "tanh",
                 "gelu: approximate is '{}', and must be 'none' or 'tanh'", approximate);
  return approximate == "tanh" ? Gelu::tanh : Gelu::exact;
}

void bind_activations(Operators& bind) {
  const auto inplace = "inplace"_a = false;
  const auto slope = "negative_slope"_a = 0.01;
  const auto approximate = "approximate"_a = "none";
  const auto beta = "beta"_a = 1.0;
  const auto threshold = "threshold"_a = 20.0;
  bind.layer(
      "relu", +[](Self x, bool own) { return own ? x.relu_() : relu(x); }, "input"_a, inplace);
  bind.layer(
      "silu", +[](Self x, bool own) { return own ? x.silu_() : silu(x); }, "input"_a, inplace);
  bind.layer("sigmoid", Unary(sigmoid), "input"_a);
  bind.layer("tanh", Unary(tanh), "input"_a);
  bind.layer(
      "leaky_relu",
      [](Self x, double a, bool own) { return own ? x.leaky_relu_(a) : leaky_relu(x, a); },
      "input"_a, slope, inplace);
  bind.layer(
      "gelu", [](Self x, const std::string& form) { return gelu(x, to_gelu(form)); }, "input"_a,
      approximate);
  bind.layer("softplus", softplus, "input"_a, beta, threshold);

  const auto gelu_in_place = [](Self x, const std::string& form) { return x.gelu_(to_gelu(form)); };
  bind.layer("relu_", &Tensor::relu_, "input"_a);
  bind.layer("leaky_relu_", &Tensor::leaky_relu_, "input"_a, slope);
  bind.method("leaky_relu_", &Tensor::leaky_relu_, slope);
  bind.method("gelu_", gelu_in_place, approximate);
  bind.method("softplus_", &Tensor::softplus_, beta, threshold);
}

}  // namespace

void bind_pointwise(Operators& bind) {
#define HEDDLE_UNARY(name) bind_unary(bind, #name, name, &Tensor::name##_);
#define HEDDLE_BINARY(name) bind_binary(bind, #name, name, &Tensor::name##_);
#include <heddle/tensor/pointwise.def>
  bind_symbols(bind);
  bind_arithmetic(bind);
  bind_selections(bind);
  bind_activations(bind);
}

}  // namespace heddle::python
