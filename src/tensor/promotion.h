// PyTorch's rules for the dtype of a result.
#pragma once

#include <span>

#include <heddle/tensor/tensor.h>

namespace heddle::tensors {

/// Throws `UnsupportedError` for a dtype that can only be stored, viewed and converted.
void require_arithmetic(const char* operation, DType dtype);

/// Throws `ValueError` for a host number that an integer dtype cannot hold. Reals are truncated,
/// and an unsigned dtype takes small negative numbers as their complements.
void require_fit(const char* operation, const Scalar& value, DType dtype);

/// The narrowest dtype that takes the place of both.
DType promote(DType a, DType b);

/// Tensors with axes decide. Those without, and then host numbers, count only where they are of a
/// higher kind: bool, integer, floating.
DType common_dtype(const char* operation, std::span<const TensorOrScalar> operands);

/// Whether an in-place operator may store a result of `from` in a tensor of `to`.
bool keeps_kind(DType from, DType to);

/// What arithmetic on `dtype` is done in: f32 for narrower floats, and i32 for bools.
DType computed_dtype(DType dtype);

/// f32 for a real number, else the scalar's own.
DType default_dtype(const Scalar& scalar);

}  // namespace heddle::tensors
