#include "tensor/host_values.h"

#include <cstring>

namespace heddle::tensors {
namespace {

/// `dtype` is that of one of the types.
template <class T, class... Others>
Scalar read_one_of(const std::byte* address, DType dtype) {
  if constexpr (sizeof...(Others) > 0) {
    if (dtype != detail::number_dtype<T>()) return read_one_of<Others...>(address, dtype);
  }
  T value{};
  std::memcpy(static_cast<void*>(&value), address, sizeof(T));
  return value;
}

}  // namespace

Scalar scalar_at(const std::byte* address, DType dtype) {
  if (dtype == DType::boolean) return *address != std::byte{0};
  return read_one_of<float, double, std::int8_t, std::int16_t, std::int32_t, std::int64_t,
                     std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t, Float8E4M3,
                     Float8E5M2, Half, BFloat16, std::complex<float>, std::complex<double>>(address,
                                                                                            dtype);
}

}  // namespace heddle::tensors
