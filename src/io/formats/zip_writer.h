#pragma once

#include <string>
#include <vector>

#include "io/atomic_file.h"
#include "io/formats/contents.h"

namespace heddle::io {

/// A file of an archive: `head`, and then what `body` gives.
struct NewZipMember {
  std::string name;
  std::string head;
  std::int64_t body_size;
  Decode body;
};

/// Without compression, with one body in memory at a time, and with no date but zip's earliest.
void write_zip(AtomicFile& file, const std::vector<NewZipMember>& members);

}  // namespace heddle::io
