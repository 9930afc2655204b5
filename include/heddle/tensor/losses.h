// Losses, as PyTorch defines them. They compute in f32, or in f64 for that. A class that is not
// there, or a probability that is not from 0 to 1, makes the next wait throw `KernelError`.
#pragma once

#include <heddle/tensor/quantized.h>

namespace heddle {

enum class LossReduction : std::uint8_t { none, mean, sum };

struct ClassLoss {
  /// [C]: what each class's term is multiplied by. A mean divides by the targets' weights.
  Tensor weight = {};
  std::int64_t ignore_index = -100;
  LossReduction reduction = LossReduction::mean;
  /// The share of each target that is spread evenly over the classes.
  double label_smoothing = 0;
};

/// `logits` are [C] or [N, C, ...]. The target holds integer classes, and lacks that axis; or
/// probabilities, in the same shape.
Tensor cross_entropy(const Tensor& logits, const Tensor& target, const ClassLoss& options = {});
/// The same for logarithms of probabilities, and integer classes.
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target,
                const ClassLoss& options = {});

struct LinearLoss {
  /// [C].
  Tensor bias = {};
  LowRank low_rank = {};
  std::int64_t ignore_index = -100;
  /// The mean or the sum.
  LossReduction reduction = LossReduction::mean;
  /// How many rows of logits exist at once. Where it is left out, as many as fit in 256 MiB.
  std::optional<std::int64_t> chunk_rows = {};
};

/// The f32 `cross_entropy` of `linear(x, weight)`, for `x` [..., K] of f32, f16 or bf16, `weight`
/// [C, K] and integer classes [...]. The logits are made a chunk at a time, in the dtype of `x`,
/// and each gives its share of the gradients at once. So there is no second derivative.
Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& target,
                            const LinearLoss& options = {});
Tensor linear_cross_entropy(const Tensor& x, const QuantizedWeight& weight, const Tensor& target,
                            const LinearLoss& options = {});

// In these three, `x` and the target broadcast.

Tensor mse_loss(const Tensor& x, const Tensor& target,
                LossReduction reduction = LossReduction::mean);
Tensor l1_loss(const Tensor& x, const Tensor& target,
               LossReduction reduction = LossReduction::mean);
/// Quadratic within `beta` of the target.
Tensor smooth_l1_loss(const Tensor& x, const Tensor& target,
                      LossReduction reduction = LossReduction::mean, double beta = 1);

// In these two they have one shape, to which the optional weights broadcast.

Tensor binary_cross_entropy(const Tensor& x, const Tensor& target, const Tensor& weight = {},
                            LossReduction reduction = LossReduction::mean);
/// `positive_weight` multiplies the term of a target of 1.
Tensor binary_cross_entropy_with_logits(const Tensor& x, const Tensor& target,
                                        const Tensor& weight = {},
                                        LossReduction reduction = LossReduction::mean,
                                        const Tensor& positive_weight = {});

}  // namespace heddle
