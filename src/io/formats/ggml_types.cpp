#include "io/formats/ggml_types.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace heddle::io {
namespace {

using Block = const std::uint8_t*;

float half_at(Block address) {
  Half half;
  half.bits = number_at<std::uint16_t>(address);
  return half;
}

/// An f16 scale and 32 signed bytes.
void dequantize_q8_0(Block block, float* out) {
  const float scale = half_at(block);
  for (int i = 0; i < 32; ++i) out[i] = scale * static_cast<std::int8_t>(block[2 + i]);
}

/// Q4_0, Q4_1, Q5_0 and Q5_1: an f16 scale; an f16 minimum, or else codes are centred on zero; for
/// five bits, a word of the top ones; and 16 bytes, whose low halves are the first 16 codes.
template <int Bits, bool HasMinimum>
void dequantize_small_block(Block block, float* out) {
  const float scale = half_at(block);
  const float minimum = HasMinimum ? half_at(block + 2) : 0;
  Block codes = block + (HasMinimum ? 4 : 2);
  const std::uint32_t top_bits = Bits == 5 ? number_at<std::uint32_t>(codes) : 0;
  if (Bits == 5) codes += 4;
  for (int half = 0; half < 2; ++half, out += 16) {
    for (int i = 0; i < 16; ++i) {
      const int code = (codes[i] >> 4 * half & 15) | (top_bits >> (16 * half + i) & 1) << 4;
      out[i] = HasMinimum ? scale * code + minimum : scale * (code - (1 << (Bits - 1)));
    }
  }
}

/// One of the 16 six-bit factors in 12 bytes: the scale (`kind` 0) or minimum (1) of a group. The
/// first four groups have a byte each, whose two spare bits are the top of a later group's.
int six_bit_factor(Block packed, int group, int kind) {
  const int byte = packed[4 * kind + group % 4];
  return group < 4 ? byte & 63 : (packed[4 + group] >> 4 * kind & 15) | byte >> 6 << 4;
}

/// Q4_K and Q5_K, of eight groups of 32: f16 units for the scales and the minima; their factors;
/// for five bits, 32 bytes with a top bit for each group; and 32 bytes for each pair of groups.
template <int Bits>
void dequantize_super_block(Block block, float* out) {
  const float scale_unit = half_at(block);
  const float minimum_unit = half_at(block + 2);
  Block top_bits = block + 16;
  for (int group = 0; group < 8; ++group, out += 32) {
    const float scale = scale_unit * six_bit_factor(block + 4, group, 0);
    const float minimum = minimum_unit * six_bit_factor(block + 4, group, 1);
    Block codes = block + (Bits == 5 ? 48 : 16) + group / 2 * 32;
    for (int i = 0; i < 32; ++i) {
      const int top = Bits == 5 ? top_bits[i] >> group & 1 : 0;
      out[i] = scale * ((codes[i] >> group % 2 * 4 & 15) | top << 4) - minimum;
    }
  }
}

/// 128 bytes of low four bits, 64 of top two bits, a signed factor for each group of 16, and their
/// f16 unit. Each half of the elements fills the lowest bits of its bytes first.
void dequantize_q6_k(Block block, float* out) {
  const float unit = half_at(block + 208);
  for (int group = 0; group < 16; ++group, out += 16) {
    const float scale = unit * static_cast<std::int8_t>(block[192 + group]);
    const int half = group / 8;
    const int first = group % 8 * 16;
    Block low = block + half * 64 + first % 64;
    Block top = block + 128 + half * 32 + first % 32;
    for (int i = 0; i < 16; ++i) {
      const int code = (low[i] >> first / 64 * 4 & 15) | (top[i] >> first / 32 * 2 & 3) << 4;
      out[i] = scale * (code - 32);
    }
  }
}

/// The first of the largest size, with its sign.
float extreme_of(const float* values) {
  return *std::max_element(values, values + 32,
                           [](float a, float b) { return std::abs(a) < std::abs(b); });
}

/// Stores the scale, and gives what turns a value into steps of it.
float store_scale(float scale, std::uint8_t* block) {
  const Half half(scale);
  HEDDLE_REQUIRE(std::isfinite(static_cast<float>(half)),
                 "a value is too large for a scale of f16");
  std::memcpy(block, &half.bits, sizeof half.bits);
  return std::isnormal(scale) ? 1 / scale : 0;
}

void quantize_q8_0(const float* values, std::uint8_t* block) {
  const float steps = store_scale(std::abs(extreme_of(values)) / 127, block);
  for (int i = 0; i < 32; ++i)
    block[2 + i] = static_cast<std::uint8_t>(std::lround(values[i] * steps));
}

void quantize_q4_0(const float* values, std::uint8_t* block) {
  const float steps = store_scale(extreme_of(values) / -8, block);
  const auto code = [&](int i) {
    const float centred = values[i] * steps;
    return std::min(static_cast<int>(centred + 8.5F), 15);
  };
  for (int i = 0; i < 16; ++i)
    block[2 + i] = static_cast<std::uint8_t>(code(i) | code(16 + i) << 4);
}

constexpr GgmlType kGgmlTypes[] = {
    {0, "F32", 1, 4},
    {1, "F16", 1, 2},
    {2, "Q4_0", 32, 18, dequantize_small_block<4, false>, quantize_q4_0},
    {3, "Q4_1", 32, 20, dequantize_small_block<4, true>},
    {6, "Q5_0", 32, 22, dequantize_small_block<5, false>},
    {7, "Q5_1", 32, 24, dequantize_small_block<5, true>},
    {8, "Q8_0", 32, 34, dequantize_q8_0, quantize_q8_0},
    {10, "Q2_K", 256, 84},
    {11, "Q3_K", 256, 110},
    {12, "Q4_K", 256, 144, dequantize_super_block<4>},
    {13, "Q5_K", 256, 176, dequantize_super_block<5>},
    {14, "Q6_K", 256, 210, dequantize_q6_k},
    {15, "Q8_K", 256, 292},
    {16, "IQ2_XXS", 256, 66},
    {17, "IQ2_XS", 256, 74},
    {18, "IQ3_XXS", 256, 98},
    {19, "IQ1_S", 256, 50},
    {20, "IQ4_NL", 32, 18},
    {21, "IQ3_S", 256, 110},
    {22, "IQ2_S", 256, 82},
    {23, "IQ4_XS", 256, 136},
    {24, "I8", 1, 1},
    {25, "I16", 1, 2},
    {26, "I32", 1, 4},
    {27, "I64", 1, 8},
    {28, "F64", 1, 8},
    {29, "IQ1_M", 256, 56},
    {30, "BF16", 1, 2},
    {34, "TQ1_0", 256, 54},
    {35, "TQ2_0", 256, 66},
    {39, "MXFP4", 32, 17},
    {40, "NVFP4", 64, 36},
    {41, "Q1_0", 128, 18},
};

}  // namespace

const GgmlType& ggml_type(std::uint32_t number) {
  for (const GgmlType& type : kGgmlTypes) {
    if (type.number == number) return type;
  }
  fail<UnsupportedError>("the type number {} is unknown", number);
}

const GgmlType& ggml_type(std::string_view name) {
  const auto* found = std::ranges::find(kGgmlTypes, name, &GgmlType::name);
  if (found == std::end(kGgmlTypes)) fail<UnsupportedError>("GGUF has no type {}", name);
  return *found;
}

Bytes quantize_blocks(const GgmlType& type, std::string_view floats) {
  std::array<float, 32> values{};
  if (type.quantize_block == nullptr || type.block_elements != std::ssize(values))
    fail<UnsupportedError>("Heddle cannot write the type {}", type.name);
  const auto count = static_cast<std::int64_t>(floats.size() / sizeof values);
  return Bytes::make(count * type.block_bytes, [&](char* out) {
    for (std::int64_t i = 0; i < count; ++i) {
      std::memcpy(values.data(), floats.data() + i * sizeof values, sizeof values);
      HEDDLE_REQUIRE(std::ranges::all_of(values, [](float x) { return std::isfinite(x); }),
                     "a value is infinite or NaN");
      type.quantize_block(values.data(),
                          reinterpret_cast<std::uint8_t*>(out) + i * type.block_bytes);
    }
  });
}

Bytes dequantize_blocks(const GgmlType& type, std::string_view blocks) {
  const std::int64_t count = std::ssize(blocks) / type.block_bytes;
  return Bytes::make(count * type.block_elements * sizeof(float), [&](char* out) {
    for (std::int64_t i = 0; i < count; ++i) {
      type.dequantize_block(reinterpret_cast<Block>(blocks.data()) + i * type.block_bytes,
                            reinterpret_cast<float*>(out) + i * type.block_elements);
    }
  });
}

}  // namespace heddle::io
