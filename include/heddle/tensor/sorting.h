// Ordering, searching and counting. A NaN is the largest value, and equal values keep their order.
#pragma once

#include <heddle/tensor/reductions.h>

namespace heddle {

ValuesAndIndices sort(const Tensor& x, int dim = -1, bool descending = false);
Tensor argsort(const Tensor& x, int dim = -1, bool descending = false);
/// The first `count` of a sort, with the largest or the smallest first.
ValuesAndIndices topk(const Tensor& x, std::int64_t count, int dim = -1, bool largest = true);

/// For each value, the first place in `sorted` whose element is not less; or with `right`, is
/// greater. `sorted` is a vector, or has the leading axes of `values`. The dtype is i32 or i64.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right = false,
                    DType dtype = DType::i64);

// The rest wait for the device, except a histogram that is given its edges or its range.

struct UniqueValues {
  Tensor values;
  Tensor inverse;  ///< Which of them each element, or each slice, is.
  Tensor counts;
};

/// The distinct elements, or the distinct slices along `dim`, in rising order. Every NaN is
/// distinct.
UniqueValues unique(const Tensor& x, std::optional<int> dim = {});
/// The same of each run of equal neighbours, in their own order.
UniqueValues unique_consecutive(const Tensor& x, std::optional<int> dim = {});

/// How often each number occurs in a vector of integers that are not negative, or its weights' sum.
Tensor bincount(const Tensor& ids, const Tensor& weights = {}, std::int64_t least_length = 0);

/// Counts floats in equal bins, in their dtype. Where `low` equals `high`, it takes their own
/// range.
Tensor histc(const Tensor& x, std::int64_t bins = 100, double low = 0, double high = 0);

struct Histogram {
  Tensor counts;
  Tensor edges;
};

/// Counts floats from each of the rising `edges` to before the next; the last bin has both. With
/// `density`, the counts are scaled so that their integral is 1.
Histogram histogram(const Tensor& x, const Tensor& edges, const Tensor& weights = {},
                    bool density = false);
/// The same with equal bins over a range, or over that of the values.
Histogram histogram(const Tensor& x, std::int64_t bins,
                    std::optional<std::pair<double, double>> range = {}, const Tensor& weights = {},
                    bool density = false);

}  // namespace heddle
