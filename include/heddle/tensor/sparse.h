// Sparse matrices whose values are a tensor. Gradients flow to those values and to dense operands.
// Whatever makes a new pattern waits for the device, and so cannot be captured. The rest can, once
// the same call has run on that pattern.
#pragma once

#include <heddle/sparse.h>
#include <heddle/tensor/tensor.h>

namespace heddle {

class SparseTensor {
 public:
  /// `sparse::Format` has the arrays' shapes. It shares the values, and checks and copies the
  /// others, which may be on any device.
  SparseTensor(const Shape& shape, const sparse::Layout& layout, const Tensor& offsets,
               const Tensor& indices, Tensor values);
  SparseTensor(sparse::Pattern pattern, Tensor values);

  const sparse::Pattern& pattern() const { return pattern_; }
  const Tensor& values() const { return values_; }
  Shape shape() const { return pattern_.shape(); }
  sparse::Layout layout() const { return pattern_.layout(); }
  DType dtype() const { return values_.dtype(); }
  Device device() const { return values_.device(); }
  /// Copies, as i64. Offsets are undefined where the format has none.
  Tensor offsets() const;
  Tensor indices() const;

  /// The same places, with other values.
  SparseTensor with_values(Tensor values) const { return {pattern_, std::move(values)}; }
  /// With its entries in order, each place once.
  SparseTensor to(const sparse::Layout& layout) const;
  SparseTensor to(const Device& device) const;
  SparseTensor to(DType dtype) const { return with_values(values_.to(dtype)); }
  Tensor to_dense() const;
  /// CSR and CSC become one another and COO stays, on the same values. BSR and ELL are converted.
  SparseTensor t() const;

 private:
  sparse::Pattern pattern_;
  Tensor values_;
};

namespace sparse {

/// Of the elements of a matrix that are not zero. Only those get a gradient.
SparseTensor from_dense(const Tensor& dense, const Layout& layout = {});

// `dense` has the matrix's shape, or is a vector for a matrix of one row.

/// The elements of `dense` at the pattern's places, each of them once.
SparseTensor gather(const Tensor& dense, const Pattern& pattern);
/// A copy of `dense`, with the matrix's entries in their places.
Tensor scatter(const Tensor& dense, const SparseTensor& a);

// Products take floats or complex numbers of one dtype.

/// `a`, or its transpose, times a dense vector or matrix.
Tensor mm(const SparseTensor& a, const Tensor& x, bool transposed = false);
Tensor mm(const Tensor& x, const SparseTensor& a);
/// As COO where both are that, and else as CSR.
SparseTensor mm(const SparseTensor& a, const SparseTensor& b);
/// `beta * y + alpha * mm(a, x)`, where `y` broadcasts. With a `beta` of 0, its NaNs are ignored.
Tensor addmm(const Tensor& y, const SparseTensor& a, const Tensor& x, Scalar beta = 1,
             Scalar alpha = 1, bool transposed = false);
/// `beta * c + alpha * mm(a, b)` for dense `a` and `b`, at the places of `c` alone.
SparseTensor sampled_addmm(const SparseTensor& c, const Tensor& a, const Tensor& b, Scalar beta = 1,
                           Scalar alpha = 1);

/// `a + alpha * b`, in the layout of `a`. Entries that cancel stay.
SparseTensor add(const SparseTensor& a, const SparseTensor& b, Scalar alpha = 1);

}  // namespace sparse
}  // namespace heddle
