// Whole-file reads and writes. Each throws `IoError` with the path and the system's reason.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace heddle {

std::string read_file(const std::string& path);

/// Readers see the old content or the new, never a part.
void write_file_atomically(const std::string& path, std::string_view content);

/// A file's bytes, mapped copy-on-write: writing to them never changes the file.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }

 private:
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace heddle
