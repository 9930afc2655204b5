// Products of matrices and tensors.
#include "operators.h"

namespace heddle::python {

void bind_products(Operators& bind) {
  bind.both("matmul", matmul, "other"_a);
  bind.method("__matmul__", matmul, nb::is_operator());
  bind.both("mm", mm, "mat2"_a);
  bind.both("bmm", bmm, "mat2"_a);
  bind.both("mv", mv, "vec"_a);
  bind.both("dot", dot, "tensor"_a);
  bind.both("outer", outer, "vec2"_a);
  bind.both("addmm", addmm, "mat1"_a, "mat2"_a, nb::kw_only(), "beta"_a = 1, "alpha"_a = 1);
  bind.layer(
      "linear",
      [](Self x, Self weight, Optional bias) { return linear(x, weight, or_undefined(bias)); },
      "input"_a, "weight"_a, "bias"_a = nb::none());
  bind.function("tensordot", nb::overload_cast<Self, Self, int>(tensordot), "a"_a, "b"_a,
                "dims"_a = 2);
  bind.function(
      "tensordot",
      [](Self a, Self b, const std::vector<Dims>& dims) {
        if (dims.size() != 2) throw ValueError("tensordot: give a list of axes for each tensor");
        return tensordot(a, b, dims[0], dims[1]);
      },
      "a"_a, "b"_a, "dims"_a);
  bind.functions.def(
      "einsum",
      [](std::string_view equation, const nb::args& given) {
        std::vector<Tensor> operands;
        // A lone tensor is a sequence too, so it is tried as an operand first.
        if (!nb::try_cast(given, operands) &&
            !(given.size() == 1 && nb::try_cast(given[0], operands)))
          throw nb::type_error("einsum: give the operands as tensors, or as one list of them");
        return without_gil([&] { return einsum(equation, operands); });
      },
      "equation"_a, "operands"_a);
}

}  // namespace heddle::python
