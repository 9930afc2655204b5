// Products of matrices and tensors.
#include "operators.h"

namespace heddle::python {

void bind_products(Operators& bind, nb::module_& module) {
  module.def("get_float32_matmul_precision", [] { return allows_tf32() ? "high" : "highest"; });
  module.def(
      "set_float32_matmul_precision",
      [](const std::string& precision) {
        if (precision != "highest" && precision != "high" && precision != "medium")
          throw ValueError("the precision must be highest, high or medium, not " + precision);
        set_allow_tf32(precision != "highest");
      },
      "precision"_a);
  bind.both("matmul", matmul, "other"_a);
  bind.method("__matmul__", matmul, nb::is_operator());
  using Result = std::optional<DType>;
  bind.both(
      "mm", [](Self a, Self b, Result dtype) { return dtype ? mm(a, b, *dtype) : mm(a, b); },
      "mat2"_a, "out_dtype"_a = nb::none());
  bind.both(
      "bmm", [](Self a, Self b, Result dtype) { return dtype ? bmm(a, b, *dtype) : bmm(a, b); },
      "mat2"_a, "out_dtype"_a = nb::none());
  bind.layer(
      "scaled_mm",
      [](Self a, Self b, Self scale_a, Self scale_b, Optional bias, DType dtype) {
        return scaled_mm(a, b, scale_a, scale_b, or_undefined(bias), dtype);
      },
      "mat_a"_a, "mat_b"_a, "scale_a"_a, "scale_b"_a, nb::kw_only(), "bias"_a = nb::none(),
      "out_dtype"_a = DType::bf16);
  bind.layer("grouped_mm", grouped_mm, "mat_a"_a, "mat_b"_a, nb::kw_only(), "offs"_a);
  module.def(
      "solve_triangular",
      [](Self a, Self b, bool upper, bool left, bool unitriangular) {
        return linalg::solve_triangular(a, b, {upper, unitriangular, left});
      },
      "A"_a, "B"_a, nb::kw_only(), "upper"_a, "left"_a = true, "unitriangular"_a = false,
      ReleaseGil());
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
