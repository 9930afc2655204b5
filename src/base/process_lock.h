#pragma once

#include <string>

namespace heddle {

/// Keeps other holders from a file or a folder while it lives, or until its process dies.
class ProcessLock {
 public:
  ProcessLock() = default;
  ProcessLock(const ProcessLock&) = delete;
  ProcessLock& operator=(const ProcessLock&) = delete;
  ~ProcessLock();

  /// Locks the folder, or else the file, which it makes. False if another holds it; a file system
  /// without locks counts as free. Throws `IoError` where it cannot be opened.
  bool try_take(const std::string& path);
  bool is_held() const { return handle_ >= 0; }

 private:
  int handle_ = -1;
  int process_ = 0;
};

}  // namespace heddle
