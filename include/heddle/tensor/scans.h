// Scans, and reductions of segments, in linear time. Sums and products of integers and bools are
// i64.
#pragma once

#include <functional>

#include <heddle/tensor/reductions.h>

namespace heddle {

Tensor cumsum(const Tensor& x, int dim);
Tensor cumprod(const Tensor& x, int dim);
/// With the index of the last extreme so far. A NaN is both the largest and the smallest value.
ValuesAndIndices cummax(const Tensor& x, int dim);
ValuesAndIndices cummin(const Tensor& x, int dim);

enum class Reduce : std::uint8_t { sum, prod, min, max, mean };

/// Each element combines those before its own, so the first is 0, 1, or the dtype's highest or
/// lowest value. It takes no `mean`.
Tensor exclusive_scan(const Tensor& x, int dim, Reduce how = Reduce::sum);

/// Place `s` along `dim` combines the floats from `offsets[s]` to before `offsets[s + 1]`. Equal
/// extremes share the gradient. If the i32 or i64 offsets fall, or leave the axis, the next wait
/// throws `KernelError`.
Tensor segment_reduce(const Tensor& x, Reduce how, const Tensor& offsets, int dim = 0);

/// Combines stretches of elements, place by place, by ordinary operators, whose gradients follow.
/// Each element is one place of several tensors. It is associative, and need not be commutative.
using Associative = std::function<std::vector<Tensor>(const std::vector<Tensor>& earlier,
                                                      const std::vector<Tensor>& later)>;

// These call it a logarithmic number of times. For one kernel, see `prim::Operator`.

std::vector<Tensor> associative_scan(const Associative& combine, const std::vector<Tensor>& inputs,
                                     int dim, bool reverse = false);
/// The axis is not empty, and the results lack it.
std::vector<Tensor> associative_reduce(const Associative& combine,
                                       const std::vector<Tensor>& inputs, int dim);

}  // namespace heddle
