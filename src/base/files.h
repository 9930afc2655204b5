// Whole-file reads and writes. Each throws `IoError` with the path and the system's reason.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace heddle {

std::string read_file(const std::string& path);

/// Readers see the old content or the new, never a part.
void write_file_atomically(const std::string& path, std::string_view content);

/// Returns once the names in the folder are on the disk.
void make_durable(const std::string& folder);

/// For a path that a user gives, since an atomic write replaces whatever has the name: the file
/// that a link leads to. It refuses a folder or a device.
std::string file_to_replace(std::string_view operation, const std::string& path);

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
