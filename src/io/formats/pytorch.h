// The two layouts of `torch.save`. Each has a pickle, and the storages that it refers to.
#pragma once

#include "io/formats/contents.h"
#include "io/formats/zip_reader.h"

namespace heddle::io {

/// Since PyTorch 1.6: a zip archive of one folder, with "data.pkl" and a file for each storage.
bool is_torch_archive(const ZipMembers& members);
Contents read_torch_archive(const ZipMembers& members, std::int64_t file_bytes);

/// Before that: five pickles in a row, and then the storages.
Contents read_torch_legacy(const Bytes& file);

}  // namespace heddle::io
