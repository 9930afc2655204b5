// What the reductions share.
#pragma once

#include "tensor/storage.h"

namespace heddle::tensors {

struct Reduction;

/// The checked axes of one reduction.
class ReducedAxes {
 public:
  /// No `dims` means all.
  ReducedAxes(const char* operation, const Tensor& x, const Dims& dims, bool keepdim);

  const std::vector<bool>& mask() const { return reduced_; }
  /// Counted from the front, in order.
  Dims dims() const;
  /// The elements that go into each result.
  std::int64_t count() const;
  Shape result_shape() const { return keepdim_ ? kept_shape() : dropped_shape(); }
  /// A result, or its gradient, in the form that broadcasts against the input.
  Tensor aligned(const Tensor& result) const { return result.reshape(kept_shape()); }
  /// The reverse.
  Tensor finished(const Tensor& kept) const { return keepdim_ ? kept : kept.view(dropped_shape()); }
  Tensor spread(const Tensor& result) const { return aligned(result).expand(shape_); }
  /// The input with the reduced axes as one, which comes last.
  Tensor as_rows(const Tensor& x) const;
  /// The reverse.
  Tensor from_rows(const Tensor& rows) const;

 private:
  Shape kept_shape() const;
  Shape dropped_shape() const;
  Dims row_order() const;

  Shape shape_;
  std::vector<bool> reduced_;
  bool keepdim_;
};

/// Queues the record, off the tape. The tensor is real.
Tensor reduce(const Reduction& op, const Tensor& x, const ReducedAxes& axes, DType result);

/// What floats are added up in, and i64 for the rest.
DType accumulator_for(DType dtype);

inline Tensor widened(const Tensor& x) { return x.to(accumulator_for(x.dtype())); }

/// Throws unless the tensor is floating, or else complex where that is allowed.
void require_floating(const char* operation, const Tensor& x, bool or_complex = false);

}  // namespace heddle::tensors
