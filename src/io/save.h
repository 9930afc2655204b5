// Writing tensors that need not all exist at once.
#pragma once

#include <string>
#include <vector>

#include <heddle/io/checkpoint.h>

#include "io/formats/contents.h"

namespace heddle::io {

/// `save`, with its checks and guarantees.
void save_lazily(const std::string& path, const std::vector<LazyTensor>& tensors,
                 const Metadata& metadata);

/// Whether `save` can write metadata to a file of this name.
bool takes_metadata(const std::string& path);

/// The elements in row-major order. Waits for the device.
Bytes host_bytes(const Tensor& tensor);

/// The same memory, with its owner.
inline Bytes bytes_in(const StoredTensor& tensor) {
  return {{reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()}, tensor.owner};
}

}  // namespace heddle::io
