// Reductions over axes, where no axes means all of them. f16 and bf16 accumulate in f32.
#pragma once

#include <optional>

#include <heddle/tensor/tensor.h>

namespace heddle {

/// Integers and bools give i64.
Tensor sum(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
Tensor mean(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// A NaN is the largest value. Throws `IndexError` for an empty axis.
Tensor amax(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// The i64 index of the first largest value, along `dim` or in the flattened tensor.
Tensor argmax(const Tensor& x, std::optional<int> dim = {}, bool keepdim = false);

Tensor softmax(const Tensor& x, int dim);

}  // namespace heddle
