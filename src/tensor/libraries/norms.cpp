// Norms share one derivative, written with ordinary operators so that it fuses.
#include <heddle/dnn/layers.h>
#include <heddle/tensor.h>

#include <numeric>

#include "base/fail.h"
#include "libs/dnn/norm/moments.h"
#include "tensor/call.h"
#include "tensor/libraries/images.h"
#include "tensor/operators/declare.h"
#include "tensor/operators/library.h"
#include "tensor/operators/reduce.h"

namespace heddle {

using namespace tensors;

namespace {

// Rows up to this length stay in a fused kernel's registers.
constexpr std::int64_t kLongestFusedRow = 4096;

// Each of these stands for several calls, which would cost the host more than a small norm takes.
constexpr Pointwise kStandardize{
    "standardize", Typing::floating,
    [](X x, X mean, X scale, X weight, X bias) { return (x - mean) * scale * weight + bias; }};
constexpr Pointwise kNormGradient{"norm_gradient", Typing::floating,
                                  [](X slope, X unit, X along, X total, X gain, X share) {
                                    return (slope - (total + unit * along) * share) * gain;
                                  }};

TensorOrScalar or_else(const Tensor& tensor, int number) {
  return tensor.defined() ? TensorOrScalar(tensor) : TensorOrScalar(number);
}

struct Moments {
  Tensor mean;   // Undefined for an RMS norm.
  Tensor scale;  // One over the deviation.
  /// The scale times the weight, where that too is the same over the reduced axes.
  Tensor gain = {};
};

struct Standardizing {
  Dims dims;
  double epsilon;
  bool centres = true;

  Tensor average(const Tensor& x) const { return mean(x, dims, /*keepdim=*/true); }
  Tensor total(const Tensor& x) const { return sum(x, dims, /*keepdim=*/true); }
  Tensor scale(const Tensor& variance) const { return rsqrt(widened(variance) + epsilon); }

  Moments measure(const Tensor& x) const {
    const Tensor wide = widened(x);
    if (!centres) return {{}, scale(average(square(wide)))};
    // The correction makes the mean of equal numbers exact.
    const Tensor guess = average(wide);
    const Tensor distances = wide - guess;
    const Tensor shift = average(distances);
    return {guess + shift, scale(clamp_min(average(square(distances)) - square(shift), 0))};
  }

  /// In the scale's dtype at the least.
  static Tensor apply(const Tensor& x, const Moments& moments, const Tensor& weight = {},
                      const Tensor& bias = {}) {
    if (!would_record({x, moments.mean, moments.scale, weight, bias})) {
      return tensors::apply(kStandardize, {x, or_else(moments.mean, 0), moments.scale,
                                           or_else(weight, 1), or_else(bias, 0)});
    }
    Tensor out = (moments.mean.defined() ? widened(x) - moments.mean : widened(x)) * moments.scale;
    if (weight.defined()) out = out * weight;
    return bias.defined() ? out + bias : out;
  }

  /// The call's inputs are `x`, the weight and the bias. Without `moments`, the derivative measures
  /// again.
  Tensor record(Primitive& call, const Tensor& out, const Tensor& x, const Tensor& weight,
                const Moments& moments = {}) const {
    for (const Tensor& kept : {x, weight, moments.mean, moments.scale, moments.gain})
      call.save(kept);
    return call.result(out, [*this](const Backward& back) { return gradients(back); });
  }

  Gradients gradients(const Backward& back) const {
    const Tensor x = back.saved(0);
    const Tensor weight = back.saved(1);
    const Tensor grad = widened(back.grad());
    const bool is_taped = would_record({x, weight, grad});
    Moments moments{back.saved(2), back.saved(3), back.saved(4)};
    if (!moments.scale.defined() || is_taped) moments = measure(x);
    const Tensor unit = apply(x, moments);
    const double share =
        static_cast<double>(moments.scale.numel()) / static_cast<double>(x.numel());
    if (moments.gain.defined()) {
      const Tensor along = total(grad * unit);
      const Tensor all = total(grad);
      if (!back.wants(0)) return {{}, along, all};
      return {tensors::apply(kNormGradient, {grad, unit, along, all, moments.gain, share}), along,
              all};
    }
    Gradients all{{}, back.wants(1) ? grad * unit : Tensor(), back.wants(2) ? grad : Tensor()};
    if (!back.wants(0)) return all;
    const Tensor slope = weight.defined() ? grad * weight : grad;
    const Tensor along = total(slope * unit);
    const TensorOrScalar drift = or_else(centres ? total(slope) : Tensor(), 0);
    all[0] = is_taped
                 ? (slope - (unit * along + drift) * share) * moments.scale
                 : tensors::apply(kNormGradient, {slope, unit, along, drift, moments.scale, share});
    return all;
  }
};

void require_parameter(const char* name, const char* what, const Tensor& parameter,
                       const Shape& shape) {
  if (!parameter.defined()) return;
  require_floating(name, parameter);
  HEDDLE_REQUIRE(parameter.shape() == shape, "{}: {} has the shape {}, and must have {}", name,
                 what, to_string(parameter.shape()), to_string(shape));
}

Tensor shaped(const Tensor& parameter, const Shape& shape) {
  return parameter.defined() ? parameter.reshape(shape) : parameter;
}

Tensor normalize_rows(const char* name, const Tensor& x, const Tensor& weight, const Tensor& bias,
                      const Standardizing& how) {
  require_floating(name, x);
  Primitive call(name, {x, weight, bias});
  // Between a residual sum and a cast, as in training, fusing saves two passes over memory.
  if (call.is_recorded() && x.is_contiguous() && x.size(-1) <= kLongestFusedRow &&
      !x.device().target().has(Feature::serial_blocks)) {
    const Moments moments = how.measure(x);
    return how.record(call, how.apply(x, moments, weight, bias).to(x.dtype()), x, weight, moments);
  }
  const Tensor out = result_beside(x, x.dtype(), x.shape());
  run_library(name, {out}, {x, weight, bias},
              [how](const Stream& stream, Views writes, Views reads) {
                if (!how.centres)
                  return dnn::rms_norm(stream, writes[0], reads[0], reads[1], how.epsilon);
                dnn::layer_norm(stream, writes[0], reads[0], {reads[1], reads[2], how.epsilon});
              });
  return how.record(call, out, x, weight);
}

/// The shape in which a vector of channels broadcasts against `x`.
Shape channel_shape(const char* name, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  require_floating(name, x);
  leading_shape(name, "the input", x, 2);
  require_parameter(name, "the weight", weight, {x.size(1)});
  require_parameter(name, "the bias", bias, {x.size(1)});
  return joined({x.size(1)}, Shape(x.dim() - 2, 1));
}

/// It moves the running statistics too, where there are any.
Moments measure_batch(Primitive& call, const Tensor& x, const Tensor& weight, const Tensor& mean,
                      const Tensor& variance, double momentum, double epsilon) {
  if (mean.defined()) {
    for (const Tensor& other : {x, weight, variance}) {
      HEDDLE_REQUIRE(!other.defined() || !region_of(mean).may_overlap(region_of(other)),
                     "batch_norm: the running mean shares memory with another argument");
    }
    // The tape does not follow them.
    for (const Tensor& running : {mean, variance}) call.will_write(running.detach());
  }
  const Tensor all = result_beside(x, accumulator_for(x.dtype()), {3, x.size(1)});
  run_library("batch_norm", {all, mean, variance}, {x.transpose(0, 1), weight, mean, variance},
              [=](const Stream& stream, Views writes, Views reads) {
                const auto row = [&](int which) { return writes[0].select(0, which); };
                dnn::measure(stream, {row(0), {}, row(1), row(2)}, reads[0],
                             {writes[1], writes[2], true, momentum}, {reads[1], {}, epsilon});
              });
  for (const Tensor& running : {mean, variance}) {
    if (running.defined()) ++region_of(running).storage->version;
  }
  const Tensor rows = all.view(joined({3, 1, x.size(1)}, Shape(x.dim() - 2, 1)));
  return {rows[0], rows[1], rows[2]};
}

/// A pointwise result lies as `x` does. This one is row-major, unless `x` has its channels last.
Tensor finished_like(const Tensor& x, const Tensor& out, DType dtype) {
  return has_channels_last(x) ? out.to(dtype) : out.to(dtype).contiguous();
}

Dims axes_from(int first, int end) {
  Dims dims(end - first);
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

}  // namespace

Tensor rms_norm(const Tensor& x, const Tensor& weight, double epsilon) {
  leading_shape("rms_norm", "the input", x, 1);
  require_parameter("rms_norm", "the weight", weight, {x.size(-1)});
  return normalize_rows("rms_norm", x, weight, {}, {{-1}, epsilon, false});
}

Tensor layer_norm(const Tensor& x, const Shape& shape, const Tensor& weight, const Tensor& bias,
                  double epsilon) {
  const char* name = "layer_norm";
  const int axes = static_cast<int>(shape.size());
  HEDDLE_REQUIRE(axes > 0 && joined(leading_shape(name, "the input", x, axes), shape) == x.shape(),
                 "{}: the shape {} does not end with {}", name, to_string(x.shape()),
                 to_string(shape));
  require_parameter(name, "the weight", weight, shape);
  require_parameter(name, "the bias", bias, shape);
  if (axes == 1) return normalize_rows(name, autocast(name, x), weight, bias, {{-1}, epsilon});
  const Shape flat{element_count(shape)};
  return layer_norm(x.flatten(-axes), flat, shaped(weight, flat), shaped(bias, flat), epsilon)
      .view(x.shape());
}

Tensor group_norm(const Tensor& input, std::int64_t groups, const Tensor& weight,
                  const Tensor& bias, double epsilon) {
  const char* name = "group_norm";
  Shape shape = channel_shape(name, input, weight, bias);
  HEDDLE_REQUIRE(groups > 0 && shape[0] % groups == 0,
                 "{}: {} channels do not form {} equal groups", name, shape[0], groups);
  shape[0] /= groups;
  shape.insert(shape.begin(), groups);
  const Tensor x = autocast(name, input).unflatten(1, {shape[0], shape[1]});
  const Standardizing how{axes_from(2, x.dim()), epsilon};
  const Tensor scale = shaped(weight, shape);
  const Tensor shift = shaped(bias, shape);
  Tensor out;
  {
    Primitive call(name, {x, scale, shift});
    const Moments moments = how.measure(x);
    out = how.record(call, finished_like(input, how.apply(x, moments, scale, shift), x.dtype()), x,
                     scale, moments);
  }
  return out.flatten(1, 2);
}

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_variance,
                  const Tensor& weight, const Tensor& bias, bool training, double momentum,
                  double epsilon) {
  const char* name = "batch_norm";
  const Shape shape = channel_shape(name, x, weight, bias);
  require_parameter(name, "the running mean", running_mean, {shape[0]});
  require_parameter(name, "the running variance", running_variance, {shape[0]});
  HEDDLE_REQUIRE(epsilon >= 0, "{}: epsilon is {}, and must not be negative", name, epsilon);
  const bool tracks = running_mean.defined();
  HEDDLE_REQUIRE(tracks == running_variance.defined() && (tracks || training),
                 "{}: give both running statistics, or in training neither", name);
  Standardizing how{axes_from(1, x.dim()), epsilon};
  how.dims[0] = 0;
  const Tensor scale = shaped(weight, shape);
  const Tensor shift = shaped(bias, shape);
  if (!training) {
    const Composition call(name, {x, running_mean, running_variance, weight, bias});
    const Moments moments{shaped(running_mean, shape), how.scale(shaped(running_variance, shape))};
    return call.result(finished_like(x, how.apply(x, moments, scale, shift), x.dtype()));
  }
  const std::int64_t count = x.numel() / std::max<std::int64_t>(shape[0], 1);
  HEDDLE_REQUIRE(count != 1,
                 "{}: training needs several values of each channel, and the shape is {}", name,
                 to_string(x.shape()));
  Primitive call(name, {x, scale, shift});
  const Moments moments = x.numel() == 0 ? how.measure(x)
                                         : measure_batch(call, x, weight, running_mean,
                                                         running_variance, momentum, epsilon);
  const Tensor out = moments.gain.defined() ? how.apply(x, {moments.mean, moments.gain}, {}, shift)
                                            : how.apply(x, moments, scale, shift);
  return how.record(call, finished_like(x, out, x.dtype()), x, scale, moments);
}

}  // namespace heddle
