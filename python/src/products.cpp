// Products of matrices.
#include "operators.h"

namespace heddle::python {

void bind_products(Operators& bind) {
  bind.both("matmul", matmul, "other"_a);
  bind.method("__matmul__", matmul, nb::is_operator());
  bind.layer(
      "linear",
      [](Self x, Self weight, Optional bias) { return linear(x, weight, or_undefined(bias)); },
      "input"_a, "weight"_a, "bias"_a = nb::none());
}

}  // namespace heddle::python
