// How Heddle's own modules make their tensors.
#pragma once

#include <cmath>

#include <heddle/nn/module.h>

#include "base/fail.h"

namespace heddle::nn {

inline TensorOptions placement(const ModuleOptions& options) {
  const DType dtype = options.dtype.value_or(DType::f32);
  HEDDLE_REQUIRE(is_floating(dtype), "Module: a parameter holds floating-point numbers, not {}",
                 dtype);
  return {dtype, options.device};
}

/// For small parameters whose precision counts.
inline ModuleOptions in_f32(ModuleOptions options) {
  placement(options);
  options.dtype = DType::f32;
  return options;
}

/// Its values are undefined.
Tensor new_parameter(const Shape& shape, const ModuleOptions& options);

using Initializer = std::function<void(const Tensor&)>;

/// Without a shape it registers only the name.
inline void add_parameter(Module& module, const std::string& name,
                          const std::optional<Shape>& shape, const ModuleOptions& options,
                          const Initializer& initialize) {
  const Tensor parameter = shape ? new_parameter(*shape, options) : Tensor();
  if (shape && options.initialize) initialize(parameter);
  module.register_parameter(name, parameter, options.requires_grad);
}

inline std::optional<Shape> shape_if(bool present, const Shape& shape) {
  return present ? std::optional(shape) : std::nullopt;
}

inline Initializer filled_with(double value) {
  return [value](const Tensor& tensor) { tensor.fill_(value); };
}

/// Uniform within `1 / sqrt(fan_in)` of zero.
inline Initializer uniform_for(std::int64_t fan_in) {
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  return [bound](const Tensor& tensor) { tensor.uniform_(-bound, bound); };
}

}  // namespace heddle::nn
