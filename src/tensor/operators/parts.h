// Small steps that the indexing, rearranging and matrix operators share.
#pragma once

#include <heddle/tensor.h>

namespace heddle::tensors {

/// The tensor as a record can hold it: a complex one gains a last axis for its two parts.
inline Tensor real_parts(const Tensor& x) { return is_complex(x.dtype()) ? view_as_real(x) : x; }

/// The tensor with one axis where it has none.
inline Tensor with_an_axis(const Tensor& x) { return x.dim() == 0 ? x.unsqueeze(0) : x; }

/// A row-major copy, even of a tensor that is row-major already.
inline Tensor dense_copy(const Tensor& x) { return x.is_contiguous() ? x.clone() : x.contiguous(); }

inline bool is_exactly(const Scalar& number, double value) {
  return !is_complex(number.dtype()) && number.to<double>() == value;
}

/// `x * factor` in the dtype of `x`, so integers take the factor truncated.
inline Tensor scaled_by(const Tensor& x, const Scalar& factor) {
  if (is_exactly(factor, 1)) return x;
  if (x.dtype() == DType::boolean) return x * factor.to<bool>();
  return is_integer(x.dtype()) ? x * factor.to<std::int64_t>() : x * factor;
}

}  // namespace heddle::tensors
