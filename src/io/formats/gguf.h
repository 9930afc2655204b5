// GGUF: typed metadata, a table of tensors, and their aligned data.
#pragma once

#include "io/formats/contents.h"

namespace heddle::io {

constexpr std::string_view kGgufSignature = "GGUF";

/// Reads versions 2 and 3, little-endian. Names and rows stay as the file has them.
Contents read_gguf(const Bytes& file);

}  // namespace heddle::io
