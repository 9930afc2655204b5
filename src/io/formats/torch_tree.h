// Finding and naming the tensors in a pickle's nested containers.
#pragma once

#include "io/formats/torch_objects.h"

namespace heddle::io {

struct TorchData {
  FindStorage find_storage;
  bool big_endian;
  std::int64_t file_bytes;
};

/// A tensor's name is the keys and positions that lead to it, joined by ".". One that is reached in
/// several ways gets each name. Other values are passed over.
Contents name_torch_tensors(const Pickled& root, const TorchData& data);

}  // namespace heddle::io
