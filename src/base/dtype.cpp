#include <heddle/base/dtype.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/fail.h"

namespace heddle {
namespace {

struct DTypeInfo {
  std::string_view name;
  int size;
  int mantissa_bits = 0;
};

constexpr std::array<DTypeInfo, 17> kDTypes{{
    {"bool", 1},
    {"i8", 1},
    {"i16", 2},
    {"i32", 4},
    {"i64", 8},
    {"u8", 1},
    {"u16", 2},
    {"u32", 4},
    {"u64", 8},
    {"f8_e4m3", 1, 3},
    {"f8_e5m2", 1, 2},
    {"f16", 2, 10},
    {"bf16", 2, 7},
    {"f32", 4, 23},
    {"f64", 8, 52},
    {"complex64", 8},
    {"complex128", 16},
}};

const DTypeInfo& info(DType dtype) { return kDTypes.at(static_cast<std::size_t>(dtype)); }

struct FloatFormat {
  explicit FloatFormat(DType dtype)
      : mantissa_bits(info(dtype).mantissa_bits),
        sign(1 << (8 * size_of(dtype) - 1)),
        bias((sign >> (mantissa_bits + 1)) - 1),
        nan(sign - 1),
        overflow(dtype == DType::f8_e4m3 ? nan : nan >> mantissa_bits << mantissa_bits) {}

  int mantissa_bits;
  int sign;
  int bias;
  int nan;
  int overflow;  // The first code past the finite values: infinity, where there is one.
};

}  // namespace

int size_of(DType dtype) { return info(dtype).size; }

std::string_view to_string(DType dtype) { return info(dtype).name; }

DType parse_dtype(std::string_view name) {
  std::string known;
  for (std::size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i);
    known += fmt::format("{}{}", i == 0 ? "" : ", ", kDTypes[i].name);
  }
  fail("dtype: '{}' is not one of {}", name, known);
}

std::uint16_t detail::encode_small_float(DType dtype, double value) {
  const FloatFormat format(dtype);
  int code = 0;
  if (std::isnan(value)) {
    code = format.nan;
  } else if (std::isinf(value)) {
    code = format.overflow;
  } else if (value != 0) {
    const int exponent = std::max(std::ilogb(value), 1 - format.bias);
    // The significand keeps its leading one, so a carry out of it lands in the exponent.
    const double units = std::ldexp(std::fabs(value), format.mantissa_bits - exponent);
    code = ((exponent + format.bias - 1) << format.mantissa_bits) +
           static_cast<int>(std::nearbyint(units));
    code = std::min(code, format.overflow);
  }
  return static_cast<std::uint16_t>(code | (std::signbit(value) ? format.sign : 0));
}

float detail::decode_small_float(DType dtype, std::uint16_t bits) {
  const FloatFormat format(dtype);
  const int code = bits & (format.sign - 1);
  float magnitude = std::numeric_limits<float>::quiet_NaN();
  if (code < format.overflow) {
    const int field = std::max(code >> format.mantissa_bits, 1);
    const int units = code - ((field - 1) << format.mantissa_bits);
    magnitude = std::ldexp(static_cast<float>(units), field - format.bias - format.mantissa_bits);
  } else if (code == format.overflow && code != format.nan) {
    magnitude = std::numeric_limits<float>::infinity();
  }
  return (bits & format.sign) != 0 ? -magnitude : magnitude;
}

}  // namespace heddle
