#include <heddle/nn/fake_quantize.h>

#include <cmath>

#include "base/fail.h"
#include "tensor/checks.h"
#include "tensor/operators/quantized.h"

namespace heddle::nn {
namespace {

constexpr const char* kFakeName = "FakeQuantize";
/// Keeps the reciprocal finite, for a sample of zeros or a scale that training has worn down.
constexpr double kLeastScale = 0x1p-23;

double most_code(const FakeQuantizeOptions& options) {
  return tensors::code_range(kFakeName, options.bits, options.is_signed).second;
}

/// The sample in the shape of the scales, with a further axis for the values that share each.
Tensor by_scale(const Tensor& x, const FakeQuantizeOptions& options) {
  HEDDLE_REQUIRE(!options.axis || !options.group_size, "{}: give an axis or a group size, not both",
                 kFakeName);
  if (const auto size = options.group_size) {
    HEDDLE_REQUIRE(*size > 0 && x.dim() > 0 && x.size(-1) % *size == 0,
                   "{}: cannot cut the last axis of {} into groups of {}", kFakeName,
                   to_string(x.shape()), *size);
    return x.unflatten(-1, {-1, *size});
  }
  if (!options.axis) return x.reshape({-1});
  const int axis = tensors::existing_axis(kFakeName, x, *options.axis);
  Shape shape{x.size(axis)};
  for (int later = axis + 1; later < x.dim(); ++later) shape.push_back(1);
  shape.push_back(-1);
  return x.transpose(0, axis).reshape(shape);
}

Tensor starting_scales(const Tensor& sample, const FakeQuantizeOptions& options) {
  HEDDLE_REQUIRE(is_floating(sample.dtype()) && sample.numel() > 0,
                 "{}: the sample must hold some floats, and is {} {}", kFakeName, sample.dtype(),
                 to_string(sample.shape()));
  const double most = most_code(options);
  const Tensor sizes = abs(by_scale(sample.detach(), options).to(DType::f32));
  const Tensor scales =
      minimum(mean(sizes, {-1}) * (2 / std::sqrt(most)), amax(sizes, {-1}) / most);
  HEDDLE_REQUIRE(all(isfinite(scales)).item<bool>(), "{}: the sample has a NaN or an infinity",
                 kFakeName);
  return clamp_min(scales, kLeastScale);
}

}  // namespace

FakeQuantize::FakeQuantize(const Tensor& sample, const FakeQuantizeOptions& options)
    : options_(options) {
  register_parameter("scale", starting_scales(sample, options));
}

Tensor FakeQuantize::forward(const Tensor& x) const {
  const std::int64_t sharing = std::max<std::int64_t>(x.numel() / scale().numel(), 1);
  if (options_.axis) {
    HEDDLE_REQUIRE(x.dim() >= scale().dim() && x.size(-scale().dim()) == scale().size(0),
                   "{}: an input of {} lacks the {} channels of the sample", kFakeName,
                   to_string(x.shape()), scale().size(0));
  }
  // A step of the optimizer may carry a scale past zero.
  return fake_quantize(x, clamp_min(abs(scale()), kLeastScale), options_.bits, options_.is_signed,
                       1 / std::sqrt(static_cast<double>(sharing) * most_code(options_)));
}

void FakeQuantize::calibrate(const Tensor& sample) {
  const Tensor scales = starting_scales(sample, options_);
  HEDDLE_REQUIRE(scales.shape() == scale().shape(), "{}: a sample of {} gives scales of {}, not {}",
                 kFakeName, to_string(sample.shape()), to_string(scales.shape()),
                 to_string(scale().shape()));
  scale().detach().copy_(scales);
}

}  // namespace heddle::nn
