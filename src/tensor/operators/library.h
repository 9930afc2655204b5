// How operators on library kernels pass their tensors.
#pragma once

#include "tensor/record.h"

namespace heddle::tensors {

/// The tensors are on one device. The first write is defined, and an undefined tensor gives the
/// call an undefined view.
Record library_record(const char* name, std::span<const Tensor> writes,
                      std::span<const Tensor> reads, LibraryCall call);
inline Record library_record(const char* name, std::initializer_list<Tensor> writes,
                             std::initializer_list<Tensor> reads, LibraryCall call) {
  return library_record(name, std::span(writes), std::span(reads), std::move(call));
}

/// Runs that record at once, so the library's own checks throw from here.
void run_library(const char* name, std::initializer_list<Tensor> writes,
                 std::initializer_list<Tensor> reads, LibraryCall call);

/// A row-major tensor without memory, on the model's device.
inline Tensor result_beside(const Tensor& model, DType dtype, const Shape& shape) {
  return make_result(queue_of(model), dtype, shape);
}

/// Runs a call that has no gradient at once. It writes `out`, which it sees as rows of `trailing`
/// axes.
Tensor run_on_rows(const char* name, Tensor out, int trailing, std::initializer_list<Tensor> reads,
                   LibraryCall call);

/// The tensor's axes but the last `trailing`.
Shape leading_shape(const char* operation, const char* argument, const Tensor& tensor,
                    int trailing);

/// `leading` followed by `trailing`.
Shape joined(Shape leading, const Shape& trailing);

/// The tensor with all but its last `trailing` axes as one, without a copy where they collapse.
/// An undefined tensor stays so.
Tensor as_rows(const char* operation, const char* argument, const Tensor& tensor, int trailing);

/// Throws `UnsupportedError` unless the library's kernels take the dtype.
void require_library_dtype(const char* operation, DType dtype);

}  // namespace heddle::tensors
