// Pooling and interpolation of `x` [N, C, ...] along its last one to three axes, as PyTorch defines
// them. They take floats of 16 bits or more, and `max_pool` integers too. A gradient has the shape
// of what it is the gradient of, and is the same in every run.
#pragma once

#include <optional>
#include <vector>

#include <heddle/runtime.h>

namespace heddle::dnn {

/// A list has one number for each of those axes, or one for all of them.
struct Pooling {
  /// Left empty, the pooling is adaptive: the windows follow from the output's sizes.
  Shape window = {};
  /// The window, where it is left out.
  Shape stride = {};
  /// On both sides. It is at most half of the window.
  Shape padding = {0};
  /// The step within a window of `max_pool`.
  Shape dilation = {1};
  /// Whether a last window may reach past the padding.
  bool ceil_mode = false;
  /// Whether an average counts the padding.
  bool count_padding = true;
  /// What an average divides by, in place of its count.
  std::optional<std::int64_t> divisor = {};
};

/// The output's shape, for pooling that is not adaptive.
Shape pooled_shape(const Shape& x, const Pooling& pooling);

/// The optional i32 or i64 `indices` take each maximum's row-major position in its channel. A NaN
/// is the largest, and among equals the first wins.
void max_pool(const Stream& stream, const View& out, const View& indices, const View& x,
              const Pooling& pooling);
void max_pool_backward(const Stream& stream, const View& x_gradient, const View& out_gradient,
                       const View& indices, const Pooling& pooling);

void avg_pool(const Stream& stream, const View& out, const View& x, const Pooling& pooling);
void avg_pool_backward(const Stream& stream, const View& x_gradient, const View& out_gradient,
                       const Pooling& pooling);

enum class Interpolation : std::uint8_t {
  nearest,        ///< Rounds the source's position down.
  nearest_exact,  ///< Takes the nearest centre.
  linear,
  cubic,
};

struct Resampling {
  Interpolation mode = Interpolation::nearest;
  /// For `linear` and `cubic`: matches the centres of the outermost elements, and not their edges.
  bool align_corners = false;
  /// Each axis's enlargement. Where they are left out, the ratios of the sizes.
  std::vector<double> scales = {};
};

void interpolate(const Stream& stream, const View& out, const View& x,
                 const Resampling& resampling);
void interpolate_backward(const Stream& stream, const View& x_gradient, const View& out_gradient,
                          const Resampling& resampling);

}  // namespace heddle::dnn
