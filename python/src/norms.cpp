// Norms.
#include "operators.h"

namespace heddle::python {

void bind_norms(Operators& bind, nb::module_& module) {
  const auto weight = "weight"_a = nb::none();
  const auto bias = "bias"_a = nb::none();
  const auto epsilon = "eps"_a = 1e-5;
  module.def(
      "rms_norm",
      [](Self x, Optional scale, double eps) { return rms_norm(x, or_undefined(scale), eps); },
      "input"_a, "weight"_a.none(), "eps"_a, ReleaseGil());
  bind.layer(
      "layer_norm",
      [](Self x, const Shape& shape, Optional scale, Optional shift, double eps) {
        return layer_norm(x, shape, or_undefined(scale), or_undefined(shift), eps);
      },
      "input"_a, "normalized_shape"_a, weight, bias, epsilon);
  bind.layer(
      "group_norm",
      [](Self x, std::int64_t groups, Optional scale, Optional shift, double eps) {
        return group_norm(x, groups, or_undefined(scale), or_undefined(shift), eps);
      },
      "input"_a, "num_groups"_a, weight, bias, epsilon);
  bind.layer(
      "batch_norm",
      [](Self x, Optional mean, Optional variance, Optional scale, Optional shift, bool training,
         double momentum, double eps) {
        return batch_norm(x, or_undefined(mean), or_undefined(variance), or_undefined(scale),
                          or_undefined(shift), training, momentum, eps);
      },
      "input"_a, "running_mean"_a.none(), "running_var"_a.none(), weight, bias,
      "training"_a = false, "momentum"_a = 0.1, epsilon);
}

}  // namespace heddle::python
