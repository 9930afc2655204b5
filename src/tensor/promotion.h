// PyTorch's rules for the dtype of a result.
#pragma once

#include <span>

#include <heddle/tensor/tensor.h>

namespace heddle::tensors {

/// Throws `UnsupportedError` for a dtype that can only be stored, viewed and converted.
void require_arithmetic(const char* operation, DType dtype);

/// The largest finite number of a floating dtype, or of a complex one's parts.
double largest_of(DType dtype);

/// Throws `ValueError` for a host number past the dtype's range. Reals are truncated for integers,
/// and an unsigned dtype takes small negative numbers as their complements.
void require_fit(const char* operation, const Scalar& value, DType dtype);

/// The narrowest dtype that takes the place of both.
DType promote(DType a, DType b);

/// Tensors with axes decide. Those without, and then host numbers, count only where they are of a
/// higher kind: bool, integer, floating, complex. Where the operator `only_moves` or compares
/// values, tensors of one dtype need no arithmetic.
DType common_dtype(const char* operation, std::span<const TensorOrScalar> operands,
                   bool only_moves = false);

/// Floating or complex: what can have a gradient.
constexpr bool is_continuous(DType dtype) { return is_floating(dtype) || is_complex(dtype); }

/// The complex dtype whose parts hold a floating one.
constexpr DType complex_dtype(DType dtype) {
  return real_dtype(dtype) == DType::f64 ? DType::complex128 : DType::complex64;
}

/// Whether an in-place operator may store a result of `from` in a tensor of `to`.
bool keeps_kind(DType from, DType to);

/// What arithmetic on `dtype` is done in: f32 for narrower floats, and i32 for bools.
DType computed_dtype(DType dtype);

/// f32 for a real number, complex64 for a complex one, else the scalar's own.
DType default_dtype(const Scalar& scalar);

}  // namespace heddle::tensors
