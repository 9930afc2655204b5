// Making tensors.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

#include <heddle/tensor/tensor.h>

namespace heddle {

/// As in `zeros({2, 3}, {.dtype = DType::bf16, .device = device})`.
struct TensorOptions {
  /// Where it is left out: that of the values given, or else f32.
  std::optional<DType> dtype = {};
  /// Where it is left out: "cpu".
  std::optional<Device> device = {};
  bool requires_grad = false;
};

Tensor empty(const Shape& shape, const TensorOptions& options = {});
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
Tensor ones(const Shape& shape, const TensorOptions& options = {});
Tensor full(const Shape& shape, Scalar value, const TensorOptions& options = {});

/// Counts from `start` up to, but without, `end`. Whole numbers give i64.
Tensor arange(Scalar end, const TensorOptions& options = {});
Tensor arange(Scalar start, Scalar end, Scalar step = 1, const TensorOptions& options = {});
/// `steps` evenly spaced numbers, with both ends; and `base` to the power of those.
Tensor linspace(double start, double end, std::int64_t steps, const TensorOptions& options = {});
Tensor logspace(double start, double end, std::int64_t steps, double base = 10,
                const TensorOptions& options = {});
/// Ones on the diagonal.
Tensor eye(std::int64_t rows, std::int64_t columns, const TensorOptions& options = {});

// These take the shape of `model` and the order of its axes in memory, and its dtype and device
// where the options leave them out.
Tensor empty_like(const Tensor& model, const TensorOptions& options = {});
Tensor zeros_like(const Tensor& model, const TensorOptions& options = {});
Tensor ones_like(const Tensor& model, const TensorOptions& options = {});
Tensor full_like(const Tensor& model, Scalar value, const TensorOptions& options = {});

/// Copies row-major host elements of `dtype`, at any alignment, straight into a new allocation.
/// They may be changed once this returns.
Tensor from_host(const void* elements, DType dtype, const Shape& shape,
                 const TensorOptions& options = {});

/// A tensor on the view's memory, without a copy. Calls on it are not queued, as the memory can be
/// reached in other ways.
Tensor from_view(const View& view);
Tensor from_buffer(const AnyBuffer& buffer);

/// One axis of values; `view` gives them another shape.
template <Number T>
Tensor tensor(const std::vector<T>& values, const TensorOptions& options = {}) {
  const Shape shape{static_cast<std::int64_t>(values.size())};
  if constexpr (std::is_same_v<T, bool>) {
    const std::vector<std::uint8_t> bytes(values.begin(), values.end());
    return from_host(bytes.data(), DType::boolean, shape, options);
  } else {
    return from_host(values.data(), detail::number_dtype<T>(), shape, options);
  }
}

template <Number T>
Tensor tensor(std::initializer_list<T> values, const TensorOptions& options = {}) {
  return tensor(std::vector<T>(values), options);
}

}  // namespace heddle
