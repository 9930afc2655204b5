#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

namespace heddle {

/// The type of one element. A `boolean` is stored as one byte holding 0 or 1.
enum class DType : std::uint8_t {
  boolean,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  f8_e4m3,
  f8_e5m2,
  f16,
  bf16,
  f32,
  f64,
  // A real and an imaginary part. A kernel takes such a buffer reinterpreted as its parts.
  complex64,
  complex128,
};

constexpr bool is_signed_integer(DType t) { return t >= DType::i8 && t <= DType::i64; }
constexpr bool is_unsigned_integer(DType t) { return t >= DType::u8 && t <= DType::u64; }
constexpr bool is_integer(DType t) { return is_signed_integer(t) || is_unsigned_integer(t); }
constexpr bool is_floating(DType t) { return t >= DType::f8_e4m3 && t <= DType::f64; }
constexpr bool is_complex(DType t) { return t == DType::complex64 || t == DType::complex128; }

/// The dtype of a complex number's parts. Any other dtype stays as it is.
constexpr DType real_dtype(DType t) {
  return t == DType::complex64 ? DType::f32 : t == DType::complex128 ? DType::f64 : t;
}

/// The bytes that one element takes.
int size_of(DType dtype);

/// "bool", "i32", "bf16", "f8_e4m3" and so on.
std::string_view to_string(DType dtype);

/// The inverse of `to_string`. Throws `ValueError` for any other text.
DType parse_dtype(std::string_view name);

namespace detail {
/// Rounds to the nearest value of a floating type of 16 bits or fewer, ties to even.
std::uint16_t encode_small_float(DType dtype, double value);
float decode_small_float(DType dtype, std::uint16_t bits);
}  // namespace detail

/// A host value of a floating type that C++20 lacks. It converts, and has no arithmetic of its own.
template <DType D, class Bits>
struct SmallFloat {
  static constexpr DType dtype = D;
  Bits bits = 0;

  SmallFloat() = default;
  explicit SmallFloat(double value)
      : bits(static_cast<Bits>(detail::encode_small_float(D, value))) {}
  operator float() const { return detail::decode_small_float(D, bits); }
};

using Half = SmallFloat<DType::f16, std::uint16_t>;
using BFloat16 = SmallFloat<DType::bf16, std::uint16_t>;
/// Has no infinity: values past 448 become NaN, as in PyTorch's `float8_e4m3fn`.
using Float8E4M3 = SmallFloat<DType::f8_e4m3, std::uint8_t>;
using Float8E5M2 = SmallFloat<DType::f8_e5m2, std::uint8_t>;

/// A C++ type that has a `DType`.
template <class T>
concept Element = std::is_integral_v<T> || std::is_same_v<T, float> || std::is_same_v<T, double> ||
                  std::is_same_v<T, Half> || std::is_same_v<T, BFloat16> ||
                  std::is_same_v<T, Float8E4M3> || std::is_same_v<T, Float8E5M2>;

template <Element T>
inline constexpr DType dtype_of = [] {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_integral_v<T>) {
    const int width = sizeof(T) == 8 ? 3 : static_cast<int>(sizeof(T)) / 2;
    return static_cast<DType>(static_cast<int>(std::is_signed_v<T> ? DType::i8 : DType::u8) +
                              width);
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::f32 : DType::f64;
  } else {
    return T::dtype;
  }
}();

}  // namespace heddle
