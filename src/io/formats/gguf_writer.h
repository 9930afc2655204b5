#pragma once

#include "io/formats/contents.h"
#include "io/formats/ggml_types.h"
#include "io/json.h"

namespace heddle::io {

/// A tensor to write, whose bytes are asked for once, when their turn comes.
struct LazyGgufTensor {
  std::string name;
  const GgmlType* type;
  Shape shape;
  Decode bytes;
};

/// Writes version 3, with `save`'s guarantees. The metadata's unsigned numbers become u32, its
/// signed ones i32, and the rest f32.
void save_gguf(const std::string& path, const Json& metadata,
               const std::vector<LazyGgufTensor>& tensors);

}  // namespace heddle::io
