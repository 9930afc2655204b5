#include "tensor/promotion.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "base/fail.h"
#include "tensor/storage.h"

namespace heddle::tensors {
namespace {

int kind_of(DType dtype) {
  return is_complex(dtype) ? 3 : is_floating(dtype) ? 2 : is_integer(dtype) ? 1 : 0;
}

bool is_past_i64(const Scalar& value) {
  return value.dtype() == DType::i64 && value.to<std::int64_t>() < 0 && value.to<double>() > 0;
}

bool fits(const Scalar& value, DType dtype) {
  if (is_continuous(dtype)) {
    const auto number = value.to<std::complex<double>>();
    const auto is_within = [&](double part) {
      return !std::isfinite(part) || std::abs(part) <= largest_of(dtype);
    };
    return is_within(number.real()) && is_within(number.imag());
  }
  if (!is_integer(dtype)) return true;
  if (size_of(dtype) == 8 && !is_continuous(value.dtype()))
    return dtype == DType::u64 || !is_past_i64(value);
  const double number = std::trunc(value.to<double>());
  const int bits = std::min(8 * size_of(dtype) - (is_signed_integer(dtype) ? 1 : 0), 63);
  return number >= -std::ldexp(1, bits) && number < std::ldexp(1, bits);
}

}  // namespace

double largest_of(DType dtype) {
  switch (real_dtype(dtype)) {
    case DType::f8_e4m3:
      return 448;
    case DType::f8_e5m2:
      return 0x1.cp15;
    case DType::f16:
      return 0x1.ffcp15;
    case DType::bf16:
      return 0x1.fep127;
    case DType::f32:
      return std::numeric_limits<float>::max();
    default:
      return std::numeric_limits<double>::max();
  }
}

void require_fit(const char* operation, const Scalar& value, DType dtype) {
  HEDDLE_REQUIRE(is_complex(dtype) || value.to<std::complex<double>>().imag() == 0,
                 "{}: a complex number does not fit {}", operation, dtype);
  HEDDLE_REQUIRE(fits(value, dtype), "{}: {} does not fit {}", operation,
                 value.to<std::complex<double>>().real(), dtype);
}

void require_arithmetic(const char* operation, DType dtype) {
  if (dtype > DType::u8 && dtype < DType::f16) {
    fail<UnsupportedError>("{}: {} has no arithmetic; convert the tensor with `to` first",
                           operation, dtype);
  }
}

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (is_complex(a) || is_complex(b)) return complex_dtype(promote(real_dtype(a), real_dtype(b)));
  if (kind_of(a) != kind_of(b)) return kind_of(a) > kind_of(b) ? a : b;
  if (is_floating(a)) return std::max({a, b, DType::f32});
  if (a == DType::u8 || b == DType::u8) return std::max(std::min(a, b), DType::i16);
  return std::max(a, b);
}

DType common_dtype(const char* operation, std::span<const TensorOrScalar> operands,
                   bool only_moves) {
  std::array<std::optional<DType>, 3> by_priority;
  for (const TensorOrScalar& operand : operands) {
    const auto& scalar = Access::scalar_of(operand);
    const Tensor& tensor = Access::tensor_of(operand);
    const DType dtype = scalar ? default_dtype(*scalar) : tensor.dtype();
    auto& common = by_priority.at(scalar ? 2 : tensor.dim() == 0 ? 1 : 0);
    if (!only_moves || (common && common != dtype)) {
      for (const DType each : {dtype, common.value_or(dtype)}) require_arithmetic(operation, each);
    }
    common = promote(common.value_or(dtype), dtype);
  }
  std::optional<DType> result;
  for (const auto& dtype : by_priority) {
    if (!dtype || (result && kind_of(*dtype) <= kind_of(*result))) continue;
    result = result && is_floating(*result) ? complex_dtype(*result) : *dtype;
  }
  for (const TensorOrScalar& operand : operands) {
    const auto& scalar = Access::scalar_of(operand);
    if (scalar && is_past_i64(*scalar) && is_integer(*result))
      require_fit(operation, *scalar, *result);
  }
  return *result;
}

bool keeps_kind(DType from, DType to) { return kind_of(from) <= kind_of(to); }

DType computed_dtype(DType dtype) {
  if (dtype == DType::boolean) return DType::i32;
  return is_floating(dtype) ? std::max(dtype, DType::f32) : dtype;
}

DType default_dtype(const Scalar& scalar) {
  if (is_complex(scalar.dtype())) return DType::complex64;
  return is_floating(scalar.dtype()) ? DType::f32 : scalar.dtype();
}

}  // namespace heddle::tensors
