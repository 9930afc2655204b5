// Checks pooling and interpolation, and describes their windows.
#include <cmath>

#include "libs/checks.h"
#include "libs/dnn/spatial.h"
#include "libs/dnn/window/windows.h"

namespace heddle::dnn {
namespace {

/// Without `outputs` for adaptive pooling.
std::vector<Windows> pooling_windows(std::string_view name, const Shape& x,
                                     const Pooling& pooling) {
  const int axes = spatial_axes(name, x);
  std::vector<Windows> all;
  if (pooling.window.empty()) {
    for (int i = 0; i < axes; ++i) all.push_back({WindowRule::adaptive, x[2 + i], 0});
    return all;
  }
  const Shape window = for_each_axis(name, "window", pooling.window, axes, 1);
  const Shape stride =
      pooling.stride.empty() ? window : for_each_axis(name, "stride", pooling.stride, axes, 1);
  const Shape padding = for_each_axis(name, "padding", pooling.padding, axes, 0);
  const Shape dilation = for_each_axis(name, "dilation", pooling.dilation, axes, 1);
  HEDDLE_REQUIRE(pooling.divisor != 0, "{}: the divisor cannot be 0", name);
  for (int i = 0; i < axes; ++i) {
    HEDDLE_REQUIRE(padding[i] <= window[i] / 2,
                   "{}: the padding {} is more than half of the window {}", name,
                   to_string(padding), to_string(window));
    const std::int64_t room = x[2 + i] + 2 * padding[i] - (window[i] - 1) * dilation[i] - 1 +
                              (pooling.ceil_mode ? stride[i] - 1 : 0);
    HEDDLE_REQUIRE(room >= 0 && x[2 + i] > 0, "{}: the shape {} is too small for a window of {}",
                   name, to_string(x), to_string(window));
    std::int64_t outputs = room / stride[i] + 1;
    // No window starts in the padding after the input.
    if (pooling.ceil_mode && (outputs - 1) * stride[i] >= x[2 + i] + padding[i]) --outputs;
    const double weight = !pooling.divisor ? 0
                          : i == 0         ? 1 / static_cast<double>(*pooling.divisor)
                                           : 1;
    all.push_back({WindowRule::sliding, x[2 + i], outputs, window[i], stride[i], padding[i],
                   dilation[i], pooling.count_padding, weight});
  }
  return all;
}

std::vector<Windows> resampling_windows(std::string_view name, const Shape& x, const Shape& out,
                                        const Resampling& resampling) {
  const auto& [mode, align_corners, scales] = resampling;
  const int axes = spatial_axes(name, x);
  HEDDLE_REQUIRE(mode <= Interpolation::cubic, "{}: there is no mode number {}", name,
                 static_cast<int>(mode));
  HEDDLE_REQUIRE(!align_corners || mode >= Interpolation::linear,
                 "{}: only linear and cubic modes align corners", name);
  HEDDLE_REQUIRE(scales.empty() || std::ssize(scales) == axes,
                 "{}: there are {} scales for {} axes", name, scales.size(), axes);
  std::vector<Windows> all;
  for (int i = 0; i < axes; ++i) {
    Windows axis{static_cast<WindowRule>(mode), x[2 + i], out[2 + i]};
    const double trim = align_corners ? 1 : 0;
    if (static_cast<double>(axis.outputs) > trim)
      axis.scale =
          (static_cast<double>(axis.inputs) - trim) / (static_cast<double>(axis.outputs) - trim);
    if (!scales.empty()) {
      HEDDLE_REQUIRE(scales[i] > 1e-30 && std::isfinite(scales[i]),
                     "{}: a scale is {}, and must be positive", name, scales[i]);
      if (!align_corners) axis.scale = 1 / scales[i];
    }
    // A window of one place copies the axis, so a NaN reaches no neighbour.
    if (mode == Interpolation::linear && axis.inputs == axis.outputs)
      axis.rule = WindowRule::sliding;
    axis.align_corners = align_corners;
    all.push_back(axis);
  }
  return all;
}

/// The views of one call. Backward, the two are the gradients.
struct WindowCall {
  WindowCall(std::string_view name, const Stream& stream, WindowWork work, const View& x,
             const View& out, const View& indices = {})
      : name(name), stream(stream), work(work), x(x), out(out), indices(indices) {
    const libs::Checks check(name, stream);
    if (work == WindowWork::max && x.defined() && is_integer(x.dtype())) {
      check.numbers("x", x, x.shape());
    } else {
      check.any_floats("x", x, x.shape());
    }
    Shape shape(spatial_axes(name, x.shape()) + 2, libs::kAny);
    std::copy_n(x.shape().begin(), 2, shape.begin());
    check.array("the output", out, shape, {x.dtype()});
    spatial_axes(name, out.shape());
    HEDDLE_REQUIRE(std::count(x.shape().begin() + 2, x.shape().end(), 0) == 0,
                   "{}: the images of the shape {} are empty", name, to_string(x.shape()));
    if (indices.defined() || work == WindowWork::max_backward)
      check.indices("the indices", indices, out.shape());
    if (work == WindowWork::max) check.writable("the indices", indices, {&x, &out});
    check.writable("the result", is_backward(work) ? x : out,
                   {is_backward(work) ? &out : &x, &indices});
  }

  void run(const std::vector<Windows>& axes) const {
    run_windows(stream, work, axes, is_backward(work) ? x : out, is_backward(work) ? out : x,
                indices);
  }

  void pool(const Pooling& pooling) const {
    std::vector<Windows> axes = pooling_windows(name, x.shape(), pooling);
    for (int i = 2; Windows & axis : axes) {
      if (axis.rule == WindowRule::adaptive) axis.outputs = out.size(i);
      HEDDLE_REQUIRE(axis.outputs == out.size(i++), "{}: the output has shape {}, and must have {}",
                     name, to_string(out.shape()), to_string(pooled_shape(x.shape(), pooling)));
      HEDDLE_REQUIRE(axis.dilation == 1 || work >= WindowWork::max,
                     "{}: an average takes no dilation", name);
    }
    run(axes);
  }
  void resample(const Resampling& resampling) const {
    run(resampling_windows(name, x.shape(), out.shape(), resampling));
  }

  std::string_view name;
  const Stream& stream;
  WindowWork work;
  View x;
  View out;
  View indices;
};

}  // namespace

Shape pooled_shape(const Shape& x, const Pooling& pooling) {
  HEDDLE_REQUIRE(!pooling.window.empty(), "pooling: the window is missing");
  Shape shape = x;
  for (int i = 2; const Windows& axis : pooling_windows("pooling", x, pooling))
    shape[i++] = axis.outputs;
  return shape;
}

void max_pool(const Stream& stream, const View& out, const View& indices, const View& x,
              const Pooling& pooling) {
  WindowCall("max_pool", stream, WindowWork::max, x, out, indices).pool(pooling);
}

void max_pool_backward(const Stream& stream, const View& x_gradient, const View& out_gradient,
                       const View& indices, const Pooling& pooling) {
  WindowCall("max_pool_backward", stream, WindowWork::max_backward, x_gradient, out_gradient,
             indices)
      .pool(pooling);
}

void avg_pool(const Stream& stream, const View& out, const View& x, const Pooling& pooling) {
  WindowCall("avg_pool", stream, WindowWork::sum, x, out).pool(pooling);
}

void avg_pool_backward(const Stream& stream, const View& x_gradient, const View& out_gradient,
                       const Pooling& pooling) {
  WindowCall("avg_pool_backward", stream, WindowWork::sum_backward, x_gradient, out_gradient)
      .pool(pooling);
}

void interpolate(const Stream& stream, const View& out, const View& x,
                 const Resampling& resampling) {
  WindowCall("interpolate", stream, WindowWork::sum, x, out).resample(resampling);
}

void interpolate_backward(const Stream& stream, const View& x_gradient, const View& out_gradient,
                          const Resampling& resampling) {
  WindowCall("interpolate_backward", stream, WindowWork::sum_backward, x_gradient, out_gradient)
      .resample(resampling);
}

}  // namespace heddle::dnn
