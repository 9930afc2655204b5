#pragma once

#include <functional>
#include <string>

namespace heddle::drivers::cpu {

/// A new, private folder that is removed with everything in it.
class TemporaryFolder {
 public:
  /// Throws `IoError`.
  explicit TemporaryFolder(const std::string& parent);
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  std::string file(const char* name) const { return path_ + '/' + name; }

  /// Throws `IoError` where its disk is nearly full, so that a failure can be put down to that.
  void require_room() const;

 private:
  std::string path_;
};

/// Runs `work` in a folder in `TMPDIR`, and again in the system's other places for such files as
/// long as it throws `IoError`. Throws `DeviceError`, saying that it cannot `action`, after the
/// last.
void in_temporary_folder(const char* action,
                         const std::function<void(const TemporaryFolder&)>& work);

}  // namespace heddle::drivers::cpu
