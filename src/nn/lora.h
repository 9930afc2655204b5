// How layers' adapters join their product.
#pragma once

#include <span>

#include <heddle/nn/layers.h>

namespace heddle::nn {

/// Sets the fusion's low-rank product for layers whose columns lie side by side, and gives the
/// input to use with it. That is `x`, unless the norm has had to leave the fusion.
Tensor apply_lora(std::span<const Linear* const> parts, const Tensor& x, LinearFusion& fusion);

}  // namespace heddle::nn
