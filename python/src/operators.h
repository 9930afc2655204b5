// How an operator gets its names in Python.
#pragma once

#include <algorithm>

#include "base/fail.h"
#include "base/one_of.h"
#include "bindings.h"

namespace heddle::python {

using Self = const Tensor&;
using Other = const TensorOrScalar&;
using Optional = const std::optional<Tensor>&;

inline Tensor or_undefined(Optional tensor) { return tensor.value_or(Tensor()); }
inline std::optional<Tensor> or_none(const Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

/// With a dtype, the operand is converted to it first, and autocast has no say.
template <class Compute>
Tensor in_dtype(Self x, std::optional<DType> dtype, const Compute& compute) {
  if (!dtype) return compute(x);
  const Autocast off(std::nullopt);
  const Tensor result = compute(x.to(*dtype));
  return is_complex(*dtype) ? result : result.to(*dtype);
}

/// The enumerator whose place among the names is that of the text.
template <class Choice>
Choice parse_choice(std::string_view what, std::string_view text,
                    std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, text);
  HEDDLE_REQUIRE(found != names.end(), "the {} must be {}, not {}", what, one_of(names), text);
  return static_cast<Choice>(found - names.begin());
}

Schedule parse_schedule(std::string_view name);

/// Each form releases the GIL for the call. For one that needs the GIL, use the members' own `def`.
struct Operators {
  /// `heddle.name(...)`.
  template <class Function, class... Arguments>
  void function(const char* name, Function function, const Arguments&... arguments) {
    functions.def(name, function, arguments..., ReleaseGil());
  }
  /// `tensor.name(...)`.
  template <class Function, class... Arguments>
  void method(const char* name, Function function, const Arguments&... arguments) {
    tensor.def(name, function, arguments..., ReleaseGil());
  }
  /// `heddle.name(input, ...)` and `input.name(...)`.
  template <class Function, class... Arguments>
  void both(const char* name, Function given, const Arguments&... arguments) {
    function(name, given, "input"_a, arguments...);
    method(name, given, arguments...);
  }
  /// `heddle.nn.functional.name(...)`.
  template <class Function, class... Arguments>
  void layer(const char* name, Function function, const Arguments&... arguments) {
    layers.def(name, function, arguments..., ReleaseGil());
  }

  nb::module_ functions;  ///< All that it has is `heddle`'s,
  nb::module_ layers;     ///< and this is `heddle.nn.functional`'s.
  nb::class_<Tensor>& tensor;
};

void bind_attention(Operators& bind);
void bind_attributes(Operators& bind);
void bind_autograd(Operators& bind, nb::module_& module);
void bind_compressed(Operators& bind, nb::module_& module);
void bind_convolution(nb::module_& module);
void bind_copies(Operators& bind);
void bind_exchange(Operators& bind, nb::module_& module);
void bind_experts(Operators& bind, nb::module_& module);
void bind_factories(Operators& bind);
void bind_fft(nb::module_& module);
void bind_indexing(Operators& bind);
void bind_layers(Operators& bind);
void bind_losses(Operators& bind);
void bind_norms(Operators& bind, nb::module_& module);
void bind_pointwise(Operators& bind);
void bind_products(Operators& bind, nb::module_& module);
void bind_quantized(Operators& bind, nb::module_& module);
void bind_random(Operators& bind, nb::module_& module);
void bind_rearranging(Operators& bind);
void bind_reductions(Operators& bind);
void bind_scans(Operators& bind, nb::module_& module);
void bind_sorting(Operators& bind);
void bind_sparse(Operators& bind, nb::module_& module);
void bind_subscripts(Operators& bind);
void bind_views(Operators& bind);

LossReduction parse_reduction(std::string_view name);

}  // namespace heddle::python
