// The element types of GGUF. A quantized one cuts each row into blocks that have their own scales.
#pragma once

#include <cstdint>
#include <string_view>

#include "io/formats/bytes.h"

namespace heddle::io {

struct GgmlType {
  std::uint32_t number;
  /// A type that is not quantized has the name that safetensors gives it.
  std::string_view name;
  int block_elements;
  int block_bytes;
  /// Null where the type is not quantized, or not supported.
  void (*dequantize_block)(const std::uint8_t* block, float* out) = nullptr;
  /// Null but for the types that Heddle writes.
  void (*quantize_block)(const float* values, std::uint8_t* block) = nullptr;
};

/// Throws `UnsupportedError` for an unknown number.
const GgmlType& ggml_type(std::uint32_t number);
const GgmlType& ggml_type(std::string_view name);

/// Whole blocks to f32.
Bytes dequantize_blocks(const GgmlType& type, std::string_view blocks);
/// The reverse, rounded as ggml does. Throws `ValueError` for a value that no block can hold.
Bytes quantize_blocks(const GgmlType& type, std::string_view floats);

}  // namespace heddle::io
