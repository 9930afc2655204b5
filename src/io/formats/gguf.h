// GGUF: typed metadata, a table of tensors, and their aligned data.
#pragma once

#include "io/formats/contents.h"

namespace heddle::io {

constexpr std::string_view kGgufSignature = "GGUF";
/// Of the data, unless the file says otherwise.
constexpr std::int64_t kGgufAlignment = 32;

enum class GgufValueType : std::uint32_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  boolean,
  string,
  array,
  u64,
  i64,
  f64
};

/// Reads versions 2 and 3, little-endian. Names and rows stay as the file has them.
Contents read_gguf(const Bytes& file);

}  // namespace heddle::io
