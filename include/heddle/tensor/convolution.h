// Convolution, pooling and interpolation of floats [N, C, ...], along their last one to three axes.
// A result of four or five axes has its channels last in memory if an operand has.
#pragma once

#include <heddle/dnn/convolution.h>
#include <heddle/dnn/pooling.h>
#include <heddle/tensor/reductions.h>

namespace heddle {

/// `weight` is [K, C / groups, ...], and `bias` [K] is optional. `x` may lack its first axis.
Tensor convolution(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                   const dnn::Convolution& options = {});
/// The gradient of that one's input, so `weight` is [C, K / groups, ...]. `output_padding`
/// lengthens each side, by less than its stride or its dilation.
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                      const dnn::Convolution& options = {}, const Shape& output_padding = {0});

/// These two take integers too. An index is a row-major position in its channel.
Tensor max_pool(const Tensor& x, const dnn::Pooling& pooling);
ValuesAndIndices max_pool_with_indices(const Tensor& x, const dnn::Pooling& pooling);
Tensor avg_pool(const Tensor& x, const dnn::Pooling& pooling);

// `sides` are the result's sizes after the channels.

ValuesAndIndices adaptive_max_pool(const Tensor& x, const Shape& sides);
Tensor adaptive_avg_pool(const Tensor& x, const Shape& sides);
Tensor interpolate(const Tensor& x, const Shape& sides, const dnn::Resampling& resampling = {});

}  // namespace heddle
