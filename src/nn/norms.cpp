#include <heddle/nn/norms.h>

#include "libs/views.h"
#include "nn/parameters.h"

namespace heddle::nn {
namespace {

double checked_epsilon(double epsilon) {
  HEDDLE_REQUIRE(epsilon >= 0, "Norm: epsilon is {}, and cannot be negative", epsilon);
  return epsilon;
}

}  // namespace

RMSNorm::RMSNorm(std::int64_t size, std::optional<double> epsilon, const ModuleOptions& options)
    : size_(size), epsilon_(epsilon) {
  checked_epsilon(epsilon.value_or(0));
  add_parameter(*this, "weight", Shape{size}, options, filled_with(1));
}

double RMSNorm::epsilon_for(DType dtype) const {
  return epsilon_.value_or(dtype == DType::f64 ? 0x1p-52 : 0x1p-23);
}

Tensor RMSNorm::forward(const Tensor& x) const {
  HEDDLE_REQUIRE(weight().defined() || x.size(-1) == size_,
                 "RMSNorm: the shape {} does not end in {}", to_string(x.shape()), size_);
  return rms_norm(x, weight(), epsilon_for(x.dtype()));
}

LinearFusion RMSNorm::before(LinearFusion fusion) const {
  HEDDLE_REQUIRE(weight().defined(), "RMSNorm: only one with a weight fuses into a linear layer");
  fusion.norm_weight = weight();
  fusion.norm_epsilon = static_cast<float>(epsilon_for(DType::f32));
  return fusion;
}

Norm::Norm(const Shape& shape, const NormOptions& norm, const ModuleOptions& options)
    : epsilon_(checked_epsilon(norm.epsilon)) {
  add_parameter(*this, "weight", shape_if(norm.affine, shape), options, filled_with(1));
  add_parameter(*this, "bias", shape_if(norm.affine && norm.bias, shape), options, filled_with(0));
}

GroupNorm::GroupNorm(std::int64_t groups, std::int64_t channels, const NormOptions& norm,
                     const ModuleOptions& options)
    : Norm({channels}, norm, options), groups_(groups) {
  HEDDLE_REQUIRE(groups > 0 && channels % groups == 0,
                 "GroupNorm: {} channels do not form {} equal groups", channels, groups);
}

BatchNorm::BatchNorm(std::int64_t channels, const BatchNormOptions& norm,
                     const ModuleOptions& options)
    : Norm({channels}, {norm.epsilon, norm.affine}, options) {
  set_momentum(norm.momentum);
  const bool tracks = norm.track_running_stats;
  register_buffer("running_mean", tracks ? zeros({channels}, placement(options)) : Tensor());
  register_buffer("running_var", tracks ? ones({channels}, placement(options)) : Tensor());
  register_buffer("num_batches_tracked",
                  tracks ? zeros({}, {DType::i64, options.device}) : Tensor());
}

void BatchNorm::set_momentum(std::optional<double> momentum) {
  HEDDLE_REQUIRE(!momentum || (*momentum >= 0 && *momentum <= 1),
                 "BatchNorm: the momentum is {}, and must be from 0 to 1", *momentum);
  momentum_ = momentum;
}

Tensor BatchNorm::forward(const Tensor& x) const {
  const Tensor& mean = running_mean();
  const Tensor& variance = running_variance();
  if (!is_training() || !mean.defined())
    return batch_norm(x, mean, variance, weight(), bias(), !mean.defined(), 0, epsilon());
  const Tensor& batches = get_tensor("num_batches_tracked");
  if (momentum_) {
    // It comes first, so that it does not run the norm apart from the calls that follow.
    batches += 1;
    return batch_norm(x, mean, variance, weight(), bias(), true, *momentum_, epsilon());
  }
  // The count stays on the device, so the batch's own statistics are taken apart first.
  const Tensor new_mean = mean.clone();
  const Tensor new_variance = variance.clone();
  Tensor out = batch_norm(x, new_mean, new_variance, weight(), bias(), true, 1, epsilon());
  batches += 1;
  const Tensor count = batches.to(libs::wide_dtype(mean.dtype()));
  mean += (new_mean - mean) / count;
  variance += (new_variance - variance) / count;
  return out;
}

}  // namespace heddle::nn
