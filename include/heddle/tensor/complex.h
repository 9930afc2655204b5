// Between complex tensors and their parts.
#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle {

/// From f32 or f64 parts of one dtype, which broadcast.
Tensor complex(const Tensor& real, const Tensor& imag);
Tensor polar(const Tensor& abs, const Tensor& angle);
/// A copy with the imaginary parts negated. A real tensor is given back itself.
Tensor conj(const Tensor& x);

// Views, which share the tensor's storage.

/// A real tensor is given back itself.
Tensor real(const Tensor& x);
Tensor imag(const Tensor& x);
/// With a last axis of the two parts.
Tensor view_as_real(const Tensor& x);
/// The reverse. The last stride is 1, and the offset and the other strides are even.
Tensor view_as_complex(const Tensor& x);

}  // namespace heddle
