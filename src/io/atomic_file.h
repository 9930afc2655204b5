#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace heddle::io {

/// A file that is written in parts, and takes its name only at `commit`. Until then, whatever has
/// that name stays as it is. Every call throws `IoError` with the path and the system's reason.
class AtomicFile {
 public:
  /// Follows a symbolic link, and keeps the permissions of a file that it replaces.
  explicit AtomicFile(const std::string& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  /// Removes what was not committed.
  ~AtomicFile();

  void write(std::string_view bytes);
  std::int64_t position() const { return position_; }
  void seek(std::int64_t position) { position_ = position; }

  /// Returns once both the content and the name are on the disk.
  void commit();

 private:
  struct Descriptor {
    Descriptor() = default;
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor();
    int number = -1;
  };

  void check(bool succeeded) const;
  bool create_unnamed();
  template <class Create>
  void take_temporary_name(const Create& create);
  std::string proc_path() const;

  std::string path_;
  std::string name_;       ///< In the folder.
  std::string temporary_;  ///< In the folder. Empty while the file has no name, and after `commit`.
  Descriptor folder_;
  Descriptor file_;
  std::int64_t position_ = 0;
};

/// The whole of an `AtomicFile` at once.
void write_durably(const std::string& path, std::string_view content);

}  // namespace heddle::io
