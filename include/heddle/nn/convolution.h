// Convolution and pooling of [N, C, ...]. A list of sizes has one for each axis, or one for all.
#pragma once

#include <heddle/nn/containers.h>

namespace heddle::nn {

struct ConvOptions {
  Shape stride = {1};
  Shape padding = {0};
  Shape dilation = {1};
  std::int64_t groups = 1;
  bool bias = true;
  /// What the padding holds: zeros for `constant`.
  PadMode padding_mode = PadMode::constant;
  /// Pads so that the sides keep their sizes, in place of `padding`. It needs a stride of 1.
  bool same = false;
  /// Only for a transposed convolution, which takes neither of the two above.
  Shape output_padding = {0};
};

/// Along one to three `axes`. The input may lack its first axis.
class Convolution : public Layer {
 public:
  Convolution(int axes, bool transposed, std::int64_t in_channels, std::int64_t out_channels,
              const Shape& kernel_size, const ConvOptions& conv = {},
              const ModuleOptions& options = {});

  Tensor forward(const Tensor& x) const override;

  const Tensor& weight() const { return get_tensor("weight"); }
  /// Undefined where there is none.
  const Tensor& bias() const { return get_tensor("bias"); }

 private:
  bool transposed_;
  dnn::Convolution geometry_;
  Shape output_padding_;
  PadMode padding_mode_;
  /// For `pad`: what the convolution's own padding cannot give.
  Shape widths_;
};

template <int Axes, bool Transposed = false>
struct Conv : Convolution {
  Conv(std::int64_t in_channels, std::int64_t out_channels, const Shape& kernel_size,
       const ConvOptions& conv = {}, const ModuleOptions& options = {})
      : Convolution(Axes, Transposed, in_channels, out_channels, kernel_size, conv, options) {}
};

using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;
using ConvTranspose1d = Conv<1, true>;
using ConvTranspose2d = Conv<2, true>;
using ConvTranspose3d = Conv<3, true>;

// These pool along all the axes after the channels.

struct MaxPool : Lambda {
  explicit MaxPool(const dnn::Pooling& pooling)
      : Lambda([pooling](const Tensor& x) { return max_pool(x, pooling); }) {}
};

struct AvgPool : Lambda {
  explicit AvgPool(const dnn::Pooling& pooling)
      : Lambda([pooling](const Tensor& x) { return avg_pool(x, pooling); }) {}
};

struct AdaptiveMaxPool : Lambda {
  explicit AdaptiveMaxPool(const Shape& sides)
      : Lambda([sides](const Tensor& x) { return adaptive_max_pool(x, sides).values; }) {}
};

struct AdaptiveAvgPool : Lambda {
  explicit AdaptiveAvgPool(const Shape& sides)
      : Lambda([sides](const Tensor& x) { return adaptive_avg_pool(x, sides); }) {}
};

}  // namespace heddle::nn
