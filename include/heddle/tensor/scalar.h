#pragma once

#include <complex>
#include <cstdint>
#include <type_traits>

#include <heddle/base.h>

namespace heddle {

/// A C++ type that a tensor can hold.
template <class T>
concept Number =
    Element<T> || std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;

namespace detail {
template <Number T>
constexpr DType number_dtype() {
  if constexpr (Element<T>) {
    return dtype_of<T>;
  } else {
    return sizeof(T) == 8 ? DType::complex64 : DType::complex128;
  }
}
}  // namespace detail

/// A host number. It reaches a kernel as an argument, so a new value compiles nothing.
class Scalar {
 public:
  template <Number T>
  Scalar(T value) {
    if constexpr (std::is_integral_v<T>) {
      dtype_ = std::is_same_v<T, bool> ? DType::boolean : DType::i64;
      integer_ = static_cast<std::int64_t>(value);  // NOLINT(bugprone-signed-char-misuse)
    }
    if constexpr (Element<T>) {
      real_ = static_cast<double>(value);
    } else {
      dtype_ = DType::complex128;
      real_ = value.real();
      imaginary_ = value.imag();
    }
  }

  /// `boolean`, `i64`, `f64` or `complex128`.
  DType dtype() const { return dtype_; }

  /// Throws `ValueError` where an imaginary part would be dropped.
  template <Number T>
  T to() const {
    if constexpr (!Element<T>) {
      return T(std::complex(real_, imaginary_));
    } else if constexpr (std::is_same_v<T, bool>) {
      return real_ != 0 || imaginary_ != 0;
    } else {
      if (imaginary_ != 0) throw ValueError("scalar: a complex number is used as a real one");
      if (std::is_integral_v<T> && dtype_ <= DType::i64) return static_cast<T>(integer_);
      return static_cast<T>(real_);
    }
  }

 private:
  DType dtype_ = DType::f64;
  std::int64_t integer_ = 0;
  double real_ = 0;
  double imaginary_ = 0;
};

}  // namespace heddle
