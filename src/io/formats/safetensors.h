// Safetensors: the length of a JSON header, that header, and the elements.
#pragma once

#include <vector>

#include "io/atomic_file.h"
#include "io/formats/contents.h"

namespace heddle::io {

Contents read_safetensors(const Bytes& file);

/// Each tensor is aligned to its element size. The order of `tensors` makes no difference.
void write_safetensors(AtomicFile& file, std::vector<LazyTensor> tensors, const Metadata& metadata);

}  // namespace heddle::io
