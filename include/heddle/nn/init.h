// Initialisers, as PyTorch defines them. Each fills a tensor off the tape, and gives it back.
#pragma once

#include <numbers>

#include <heddle/tensor.h>

namespace heddle::nn::init {

const Tensor& constant_(const Tensor& tensor, Scalar value);
const Tensor& uniform_(const Tensor& tensor, double low = 0, double high = 1,
                       const MaybeGenerator& generator = {});
const Tensor& normal_(const Tensor& tensor, double mean = 0, double deviation = 1,
                      const MaybeGenerator& generator = {});
/// The part of that normal distribution from `low` to `high`. It waits for the device.
const Tensor& trunc_normal_(const Tensor& tensor, double mean = 0, double deviation = 1,
                            double low = -2, double high = 2, const MaybeGenerator& generator = {});

// These take weights [out, in, ...].

/// The variance is `gain^2` over the mean of the two fans.
const Tensor& xavier_uniform_(const Tensor& tensor, double gain = 1,
                              const MaybeGenerator& generator = {});
const Tensor& xavier_normal_(const Tensor& tensor, double gain = 1,
                             const MaybeGenerator& generator = {});

enum class Fan : std::uint8_t { in, out };

/// The variance is `gain^2` over that fan. The usual gain is ReLU's.
const Tensor& kaiming_uniform_(const Tensor& tensor, double gain = std::numbers::sqrt2,
                               Fan fan = Fan::in, const MaybeGenerator& generator = {});
const Tensor& kaiming_normal_(const Tensor& tensor, double gain = std::numbers::sqrt2,
                              Fan fan = Fan::in, const MaybeGenerator& generator = {});

/// Orthonormal rows, or columns if there are fewer of those, times `gain`. The host computes them.
const Tensor& orthogonal_(const Tensor& tensor, double gain = 1,
                          const MaybeGenerator& generator = {});

}  // namespace heddle::nn::init
