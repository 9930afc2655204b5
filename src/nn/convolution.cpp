#include <heddle/nn/convolution.h>

#include <algorithm>

#include "nn/parameters.h"

namespace heddle::nn {
namespace {

Shape for_each_axis(const char* what, const Shape& sizes, int axes, std::int64_t least) {
  HEDDLE_REQUIRE(sizes.size() == 1 || std::ssize(sizes) == axes,
                 "Conv: the {} {} needs one size, or {}", what, to_string(sizes), axes);
  HEDDLE_REQUIRE(std::ranges::min(sizes) >= least && std::ranges::max(sizes) < (1 << 30),
                 "Conv: the {} is {}, and each size must be from {} to 2^30", what,
                 to_string(sizes), least);
  return sizes.size() == 1 ? Shape(axes, sizes[0]) : sizes;
}

}  // namespace

Convolution::Convolution(int axes, bool transposed, std::int64_t in_channels,
                         std::int64_t out_channels, const Shape& kernel_size,
                         const ConvOptions& conv, const ModuleOptions& options)
    : transposed_(transposed), padding_mode_(conv.padding_mode) {
  HEDDLE_REQUIRE(axes >= 1 && axes <= 3, "Conv: it has 1 to 3 axes, not {}", axes);
  const Shape kernel = for_each_axis("kernel", kernel_size, axes, 1);
  const Shape none(axes, 0);
  geometry_ = {for_each_axis("stride", conv.stride, axes, 1),
               for_each_axis("padding", conv.padding, axes, 0),
               for_each_axis("dilation", conv.dilation, axes, 1), conv.groups};
  output_padding_ = for_each_axis("output padding", conv.output_padding, axes, 0);
  HEDDLE_REQUIRE(
      conv.groups > 0 && in_channels % conv.groups == 0 && out_channels % conv.groups == 0,
      "Conv: {} and {} channels do not both form {} equal groups", in_channels, out_channels,
      conv.groups);
  const bool pads_zeros = conv.padding_mode == PadMode::constant;
  HEDDLE_REQUIRE(!transposed || (pads_zeros && !conv.same),
                 "Conv: a transposed one takes only a padding of zeros, by its sizes");
  HEDDLE_REQUIRE(transposed || output_padding_ == none,
                 "Conv: only a transposed one takes an output padding");
  HEDDLE_REQUIRE(!conv.same || (geometry_.stride == Shape(axes, 1) && geometry_.padding == none),
                 "Conv: the padding 'same' needs a stride of 1, and no other padding");

  for (int axis = axes - 1; axis >= 0; --axis) {
    std::int64_t& own = geometry_.padding[axis];
    const std::int64_t both = conv.same ? (kernel[axis] - 1) * geometry_.dilation[axis] : 2 * own;
    own = pads_zeros ? both / 2 : 0;
    widths_.insert(widths_.end(), {both / 2 - own, both - both / 2 - own});
  }
  if (std::ranges::max(widths_) == 0) widths_.clear();

  Shape shape = transposed ? Shape{in_channels, out_channels / conv.groups}
                           : Shape{out_channels, in_channels / conv.groups};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  const Initializer uniform = uniform_for(element_count({shape.begin() + 1, shape.end()}));
  add_parameter(*this, "weight", shape, options, uniform);
  add_parameter(*this, "bias", shape_if(conv.bias, {out_channels}), options, uniform);
}

Tensor Convolution::forward(const Tensor& x) const {
  if (transposed_) return conv_transpose(x, weight(), bias(), geometry_, output_padding_);
  return convolution(widths_.empty() ? x : pad(x, widths_, padding_mode_), weight(), bias(),
                     geometry_);
}

}  // namespace heddle::nn
