// Measuring and scaling the gradients of any list of parameters.
#pragma once

#include "optim/bundle.h"

namespace heddle::optim {

/// The tensor itself if it has those strides, which have no gaps, and else a copy that has.
Tensor laid_out(const Tensor& tensor, const Strides& strides);

/// Runs sweeps of `sum_squares`, and gives the root of their total.
Tensor joint_norm(std::span<Sweep> sweeps, const TensorOptions& place);

/// The factor that brings that norm down to the most. A NaN stays one.
Tensor clipping_factor(const Tensor& norm, double max_norm);
void require_max_norm(const char* operation, double max_norm);

/// For the count of tokens or samples that a loss is the mean of.
void require_weight(const char* operation, const TensorOrScalar& weight);
/// Writes one that has passed that. If it is a tensor with a bad value, the next wait throws.
void set_weight(const Tensor& number, const TensorOrScalar& weight);

class Gradients {
 public:
  /// Throws `ValueError` unless there are some, all on one device.
  Gradients(const char* operation, const std::vector<Tensor>& parameters);

  Tensor norm() const;
  void scale(const Tensor& factor) const;

 private:
  struct Part {
    Bundle bundle;
    std::vector<Tensor> given;
    std::vector<Tensor> dense;
  };

  std::vector<Part> parts_;
};

}  // namespace heddle::optim
