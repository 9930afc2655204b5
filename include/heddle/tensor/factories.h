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
};

Tensor empty(const Shape& shape, const TensorOptions& options = {});
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
Tensor ones(const Shape& shape, const TensorOptions& options = {});
Tensor full(const Shape& shape, Scalar value, const TensorOptions& options = {});

/// Counts from `start` up to, but without, `end`. Whole numbers give i64.
Tensor arange(Scalar end, const TensorOptions& options = {});
Tensor arange(Scalar start, Scalar end, Scalar step = 1, const TensorOptions& options = {});

/// Uniform in [0, 1). One seed and one sequence of calls give the same numbers on every device.
Tensor rand(const Shape& shape, const TensorOptions& options = {});
/// Normal, with mean 0 and variance 1.
Tensor randn(const Shape& shape, const TensorOptions& options = {});
/// Restarts the random numbers of every device.
void manual_seed(std::uint64_t seed);

/// Copies row-major host elements of `dtype`, at any alignment, straight into a new allocation.
/// They may be changed once this returns.
Tensor from_host(const void* elements, DType dtype, const Shape& shape,
                 const TensorOptions& options = {});

/// A tensor on the view's memory, without a copy. Calls on it are not queued, as the memory can be
/// reached in other ways.
Tensor from_view(const View& view);
Tensor from_buffer(const AnyBuffer& buffer);

/// One axis of values; `view` gives them another shape.
template <Element T>
Tensor tensor(const std::vector<T>& values, const TensorOptions& options = {}) {
  const Shape shape{static_cast<std::int64_t>(values.size())};
  if constexpr (std::is_same_v<T, bool>) {
    const std::vector<std::uint8_t> bytes(values.begin(), values.end());
    return from_host(bytes.data(), DType::boolean, shape, options);
  } else {
    return from_host(values.data(), dtype_of<T>, shape, options);
  }
}

template <Element T>
Tensor tensor(std::initializer_list<T> values, const TensorOptions& options = {}) {
  return tensor(std::vector<T>(values), options);
}

}  // namespace heddle
