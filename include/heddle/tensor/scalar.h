#pragma once

#include <cstdint>
#include <type_traits>

#include <heddle/base.h>

namespace heddle {

/// A host number. It reaches a kernel as an argument, so a new value compiles nothing.
class Scalar {
 public:
  template <Element T>
  Scalar(T value) {
    if constexpr (std::is_integral_v<T>) {
      dtype_ = std::is_same_v<T, bool> ? DType::boolean : DType::i64;
      integer_ = static_cast<std::int64_t>(value);  // NOLINT(bugprone-signed-char-misuse)
    }
    real_ = static_cast<double>(value);
  }

  /// `boolean`, `i64` or `f64`.
  DType dtype() const { return dtype_; }

  template <Element T>
  T to() const {
    if constexpr (std::is_integral_v<T>) {
      return is_floating(dtype_) ? static_cast<T>(real_) : static_cast<T>(integer_);
    } else {
      return static_cast<T>(real_);
    }
  }

 private:
  DType dtype_ = DType::f64;
  std::int64_t integer_ = 0;
  double real_ = 0;
};

}  // namespace heddle
