// NumPy's .npy, which is one array after a header, and .npz, which is a zip archive of those.
#pragma once

#include <vector>

#include "io/atomic_file.h"
#include "io/formats/contents.h"
#include "io/formats/zip_reader.h"

namespace heddle::io {

/// Arrays of text, dates, records or objects are listed as not `readable`.
Contents read_npy(const Bytes& file);
/// Passes over members whose names do not end in ".npy".
Contents read_npz(const ZipMembers& members);

/// Takes exactly one tensor.
void write_npy(AtomicFile& file, const std::vector<LazyTensor>& tensors);
void write_npz(AtomicFile& file, const std::vector<LazyTensor>& tensors);

}  // namespace heddle::io
