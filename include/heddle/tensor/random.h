// Random tensors, on the kernels of `rng`. A generator is on the result's device.
#pragma once

#include <heddle/tensor/factories.h>

namespace heddle {

/// Uniform in [0, 1).
Tensor rand(const Shape& shape, const TensorOptions& options = {},
            const MaybeGenerator& generator = {});
Tensor rand_like(const Tensor& model, const TensorOptions& options = {},
                 const MaybeGenerator& generator = {});
/// Normal, with mean 0 and variance 1.
Tensor randn(const Shape& shape, const TensorOptions& options = {},
             const MaybeGenerator& generator = {});
Tensor randn_like(const Tensor& model, const TensorOptions& options = {},
                  const MaybeGenerator& generator = {});
/// Normal, with parameters that broadcast, of which one at least is a tensor. No gradient reaches
/// them. Where a tensor of deviations is negative, the result is NaN.
Tensor normal(const TensorOrScalar& mean, const TensorOrScalar& deviation,
              const MaybeGenerator& generator = {});
/// Whole numbers from `low` up to, but without, `high`. They are i64 by default, or as the model.
Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape,
               const TensorOptions& options = {}, const MaybeGenerator& generator = {});
Tensor randint_like(const Tensor& model, std::int64_t low, std::int64_t high,
                    const TensorOptions& options = {}, const MaybeGenerator& generator = {});
/// The numbers below `count`, shuffled. They are i64 by default.
Tensor randperm(std::int64_t count, const TensorOptions& options = {},
                const MaybeGenerator& generator = {});

// For these two, a bad probability or weight makes the next wait throw `KernelError`.

/// 1 with each probability and else 0, in their dtype.
Tensor bernoulli(const Tensor& probabilities, const MaybeGenerator& generator = {});
/// i64 [..., count]: places along the last axis of `weights` [..., V], in proportion to those.
Tensor multinomial(const Tensor& weights, std::int64_t count, bool replacement = false,
                   const MaybeGenerator& generator = {});

/// Multiplies each element by 0 with that probability, and else by `1 / (1 - probability)`. The
/// tape keeps no mask, as the gradient draws it again.
Tensor dropout(const Tensor& x, double probability = 0.5, bool training = true,
               const MaybeGenerator& generator = {});

}  // namespace heddle
