// Norms share one derivative, written with ordinary operators so that it fuses.
#include <heddle/dnn/layers.h>
#include <heddle/tensor.h>

#include <numeric>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/operators/library.h"
#include "tensor/operators/reduce.h"

namespace heddle {

using namespace tensors;

namespace {

struct Moments {
  Tensor mean;  // Undefined for an RMS norm.
  Tensor variance;
};

struct Standardizing {
  Dims dims;
  double epsilon;
  bool centres = true;

  Tensor average(const Tensor& x) const { return mean(x, dims, /*keepdim=*/true); }
  Moments measure(const Tensor& x) const {
    if (!centres) return {{}, average(square(widened(x)))};
    // The correction makes the mean of equal numbers exact.
    const Tensor guess = average(widened(x));
    const Tensor distances = widened(x) - guess;
    const Tensor shift = average(distances);
    return {guess + shift, clamp_min(average(square(distances)) - square(shift), 0)};
  }
  Tensor scale(const Moments& moments) const { return rsqrt(widened(moments.variance) + epsilon); }
  Tensor unit(const Tensor& x, const Moments& moments) const {
    return (centres ? widened(x) - moments.mean : widened(x)) * scale(moments);
  }

  Tensor apply(const Tensor& x, const Moments& moments, const Tensor& weight,
               const Tensor& bias) const {
    const Tensor scaled = weight.defined() ? unit(x, moments) * weight : unit(x, moments);
    return (bias.defined() ? scaled + bias : scaled).to(x.dtype());
  }

  /// The call's inputs are `x`, the weight and the bias. Without `moments`, the derivative measures
  /// again, which costs nothing where it has a whole row in registers anyway.
  Tensor record(Primitive& call, const Tensor& out, const Tensor& x, const Tensor& weight,
                const Moments& moments = {}) const {
    for (const Tensor& kept : {x, weight, moments.mean, moments.variance}) call.save(kept);
    return call.result(out, [*this](const Backward& back) { return gradients(back); });
  }

  Gradients gradients(const Backward& back) const {
    const Tensor x = back.saved(0);
    const Tensor weight = back.saved(1);
    Moments moments{back.saved(2), back.saved(3)};
    if (!moments.variance.defined() || would_record({x})) moments = measure(x);
    const Tensor grad = widened(back.grad());
    const Tensor own = unit(x, moments);
    Gradients all{{}, back.wants(1) ? grad * own : Tensor(), back.wants(2) ? grad : Tensor()};
    if (!back.wants(0)) return all;
    const Tensor slope = weight.defined() ? grad * weight : grad;
    const Tensor along = slope - own * average(slope * own);
    all[0] = (centres ? along - average(slope) : along) * scale(moments);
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

Dims axes_from(int first, int end) {
  Dims dims(end - first);
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

}  // namespace

Tensor rms_norm(const Tensor& x, const Tensor& weight, double epsilon) {
  leading_shape("rms_norm", "the input", x, 1);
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
    out = how.record(call, how.apply(x, moments, scale, shift), x, scale, moments);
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
  const bool tracks = running_mean.defined();
  HEDDLE_REQUIRE(tracks == running_variance.defined() && (tracks || training),
                 "{}: give both running statistics, or in training neither", name);
  Standardizing how{axes_from(1, x.dim()), epsilon};
  how.dims[0] = 0;
  const Tensor scale = shaped(weight, shape);
  const Tensor shift = shaped(bias, shape);
  if (!training) {
    const Composition call(name, {x, running_mean, running_variance, weight, bias});
    return call.result(
        how.apply(x, {shaped(running_mean, shape), shaped(running_variance, shape)}, scale, shift));
  }
  const std::int64_t count = x.numel() / std::max<std::int64_t>(shape[0], 1);
  HEDDLE_REQUIRE(count != 1,
                 "{}: training needs several values of each channel, and the shape is {}", name,
                 to_string(x.shape()));
  Primitive call(name, {x, scale, shift});
  const Moments moments = how.measure(x);
  const Tensor out = how.apply(x, moments, scale, shift);
  if (tracks && count > 0) {
    const double unbiasing = static_cast<double>(count) / static_cast<double>(count - 1);
    running_mean.copy_(widened(running_mean) * (1 - momentum) + moments.mean.flatten() * momentum);
    running_variance.copy_(widened(running_variance) * (1 - momentum) +
                           moments.variance.flatten() * (momentum * unbiasing));
  }
  return how.record(call, out, x, scale, moments);
}

}  // namespace heddle
