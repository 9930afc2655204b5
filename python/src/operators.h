// How an operator gets its names in Python.
#pragma once

#include "bindings.h"

namespace heddle::python {

using Self = const Tensor&;
using Other = const TensorOrScalar&;
using Optional = const std::optional<Tensor>&;

inline Tensor or_undefined(Optional tensor) { return tensor.value_or(Tensor()); }
inline std::optional<Tensor> or_none(const Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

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
void bind_copies(Operators& bind);
void bind_exchange(Operators& bind, nb::module_& module);
void bind_factories(Operators& bind);
void bind_indexing(Operators& bind);
void bind_layers(Operators& bind, nb::module_& module);
void bind_pointwise(Operators& bind);
void bind_products(Operators& bind, nb::module_& module);
void bind_quantized(Operators& bind, nb::module_& module);
void bind_rearranging(Operators& bind);
void bind_reductions(Operators& bind);
void bind_subscripts(Operators& bind);
void bind_views(Operators& bind);

}  // namespace heddle::python
