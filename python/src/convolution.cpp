// Convolution, pooling and interpolation for any number of axes. `heddle.nn._images` gives them
// PyTorch's names and arguments.
#include "operators.h"

namespace heddle::python {

void bind_convolution(nb::module_& module) {
  using Sizes = const Shape&;
  const auto bias = "bias"_a.none();
  module.def(
      "convolution",
      [](Self x, Self weight, Optional shift, Sizes stride, Sizes padding, Sizes dilation,
         std::int64_t groups, const std::optional<Shape>& output_padding) {
        const dnn::Convolution options{stride, padding, dilation, groups};
        return output_padding
                   ? conv_transpose(x, weight, or_undefined(shift), options, *output_padding)
                   : convolution(x, weight, or_undefined(shift), options);
      },
      "input"_a, "weight"_a, bias, "stride"_a, "padding"_a, "dilation"_a, "groups"_a,
      "output_padding"_a = nb::none(), ReleaseGil());
  module.def(
      "max_pool",
      [](Self x, Sizes window, Sizes stride, Sizes padding, Sizes dilation, bool ceil) {
        return max_pool(x, {window, stride, padding, dilation, ceil});
      },
      ReleaseGil());
  module.def(
      "max_pool_with_indices",
      [](Self x, Sizes window, Sizes stride, Sizes padding, Sizes dilation, bool ceil) {
        return max_pool_with_indices(x, {window, stride, padding, dilation, ceil});
      },
      ReleaseGil());
  module.def(
      "avg_pool",
      [](Self x, Sizes window, Sizes stride, Sizes padding, bool ceil, bool count_padding,
         std::optional<std::int64_t> divisor) {
        return avg_pool(x, {window, stride, padding, {1}, ceil, count_padding, divisor});
      },
      "input"_a, "window"_a, "stride"_a, "padding"_a, "ceil_mode"_a, "count_padding"_a,
      "divisor"_a.none(), ReleaseGil());
  module.def("adaptive_max_pool", adaptive_max_pool, ReleaseGil());
  module.def("adaptive_avg_pool", adaptive_avg_pool, ReleaseGil());
  module.def(
      "interpolate",
      [](Self x, Sizes sides, std::string_view mode, bool align_corners,
         const std::vector<double>& scales) {
        return interpolate(x, sides,
                           {parse_choice<dnn::Interpolation>(
                                "mode", mode, {"nearest", "nearest-exact", "linear", "cubic"}),
                            align_corners, scales});
      },
      ReleaseGil());
}

}  // namespace heddle::python
