// Norms. A weight or a bias that is left out is an undefined tensor.
#pragma once

#include <heddle/nn/module.h>

namespace heddle::nn {

struct NormOptions {
  double epsilon = 1e-5;
  /// Whether there are a weight and a bias.
  bool affine = true;
  /// False leaves out only the bias.
  bool bias = true;
};

/// Normalises along the last axis, which has `size` elements.
class RMSNorm : public Layer {
 public:
  /// Without an epsilon it takes that of f32, or for an input in f64, that of f64.
  explicit RMSNorm(std::int64_t size, std::optional<double> epsilon = 1e-6,
                   const ModuleOptions& options = {});

  Tensor forward(const Tensor& x) const override;
  /// `fusion` with this norm before it, for the linear layer that follows.
  LinearFusion before(LinearFusion fusion = {}) const;

  const Tensor& weight() const { return get_tensor("weight"); }
  std::optional<double> epsilon() const { return epsilon_; }

 private:
  double epsilon_for(DType dtype) const;

  std::int64_t size_;
  std::optional<double> epsilon_;
};

/// What the norms below share.
class Norm : public Layer {
 public:
  const Tensor& weight() const { return get_tensor("weight"); }
  const Tensor& bias() const { return get_tensor("bias"); }
  double epsilon() const { return epsilon_; }

 protected:
  Norm(const Shape& shape, const NormOptions& norm, const ModuleOptions& options);

 private:
  double epsilon_;
};

/// Over the last axes, whose sizes are `shape`.
class LayerNorm : public Norm {
 public:
  explicit LayerNorm(const Shape& shape, const NormOptions& norm = {},
                     const ModuleOptions& options = {})
      : Norm(shape, norm, options), shape_(shape) {}

  Tensor forward(const Tensor& x) const override {
    return layer_norm(x, shape_, weight(), bias(), epsilon());
  }
  const Shape& shape() const { return shape_; }

 private:
  Shape shape_;
};

class GroupNorm : public Norm {
 public:
  GroupNorm(std::int64_t groups, std::int64_t channels, const NormOptions& norm = {},
            const ModuleOptions& options = {});

  Tensor forward(const Tensor& x) const override {
    return group_norm(x, groups_, weight(), bias(), epsilon());
  }
  std::int64_t groups() const { return groups_; }

 private:
  std::int64_t groups_;
};

struct BatchNormOptions {
  double epsilon = 1e-5;
  /// How far a batch moves the running statistics. Without it, they are the mean of all batches.
  std::optional<double> momentum = 0.1;
  bool affine = true;
  /// Without them, evaluation uses the batch's statistics too.
  bool track_running_stats = true;
};

/// Over each channel of [N, C, ...], with any number of further axes.
class BatchNorm : public Norm {
 public:
  explicit BatchNorm(std::int64_t channels, const BatchNormOptions& norm = {},
                     const ModuleOptions& options = {});

  Tensor forward(const Tensor& x) const override;

  const Tensor& running_mean() const { return get_tensor("running_mean"); }
  const Tensor& running_variance() const { return get_tensor("running_var"); }
  std::optional<double> momentum() const { return momentum_; }
  void set_momentum(std::optional<double> momentum);

 private:
  std::optional<double> momentum_;
};

}  // namespace heddle::nn
