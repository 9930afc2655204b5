#include "drivers/check/storage.h"

#include <new>

namespace heddle::drivers::check {

// The pages that `calloc` gives cost nothing until they are touched.
Storage::Storage(std::int64_t bytes)
    : data_(static_cast<std::byte*>(std::calloc(bytes + bytes / 8 + sizeof(std::uint64_t), 1))) {
  if (!data_) throw std::bad_alloc();
  marks_ = data_.get() + bytes;
}

void Storage::copy(std::int64_t offset, const Storage& source, std::int64_t source_offset,
                   std::int64_t bytes) {
  std::memmove(data() + offset, source.data() + source_offset, bytes);
  for (std::int64_t done = 0; done < bytes; done += kPiece) {
    const std::int64_t count = std::min(bytes - done, kPiece);
    const std::int64_t at = offset <= source_offset ? done : bytes - done - count;
    set_marks(offset + at, count, source.marks(source_offset + at));
  }
}

}  // namespace heddle::drivers::check
