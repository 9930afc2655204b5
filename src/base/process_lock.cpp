#include "base/process_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/fail.h"

namespace heddle {

ProcessLock::~ProcessLock() {
  if (!is_held()) return;
  // A forked child shares the lock: it must neither keep it, nor end it for its parent.
  if (process_ == getpid()) flock(handle_, LOCK_UN);
  close(handle_);
}

bool ProcessLock::try_take(const std::string& path) {
  // Over NFS, only a file that is open for writing can be locked.
  int handle = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (handle < 0 && errno == EISDIR) handle = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (handle < 0) fail<IoError>("cannot open {}: {}", path, std::generic_category().message(errno));
  if (flock(handle, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(handle);
    return false;
  }
  handle_ = handle;
  process_ = getpid();
  return true;
}

}  // namespace heddle
