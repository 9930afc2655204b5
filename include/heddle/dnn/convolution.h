// Convolution along one to three axes, as PyTorch defines it. The views hold one dtype: f16, bf16
// or f32, which are summed in f32, or f64. Shapes have the channels second, wherever those lie in
// memory. Every result is the same in every run. docs/dnn.md has the schedules.
#pragma once

#include <heddle/libs/schedule.h>
#include <heddle/runtime.h>

namespace heddle::dnn {

/// A list has one number for each of those axes, or one for all of them.
struct Convolution {
  Shape stride = {1};
  /// Zeros on both sides.
  Shape padding = {0};
  Shape dilation = {1};
  /// The channels of the input and of the output form this many independent groups.
  std::int64_t groups = 1;
  /// Lets the tensor cores take f32, which rounds each factor to 11 significant bits.
  bool tf32 = false;
  Schedule schedule = Schedule::automatic;
};

/// The shape [N, K, ...] of the output, for `x` [N, C, ...] and a `weight` [K, C / groups, ...].
Shape convolved_shape(const Shape& x, const Shape& weight, const Convolution& convolution);

/// `bias` [K] is optional.
void convolve(const Stream& stream, const View& out, const View& x, const View& weight,
              const View& bias = {}, const Convolution& convolution = {});

/// The transposed convolution, which is the gradient of the input of `convolve`: `x` has the shape
/// of that one's output, and `out` of its input. `bias` [C] is optional.
void convolve_transposed(const Stream& stream, const View& out, const View& x, const View& weight,
                         const View& bias = {}, const Convolution& convolution = {});

/// The gradient of the weight of `convolve`.
void convolution_weight_gradient(const Stream& stream, const View& weight_gradient, const View& x,
                                 const View& out_gradient, const Convolution& convolution = {});

}  // namespace heddle::dnn
