#include "io/atomic_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "base/fail.h"
#include "base/files.h"

namespace heddle::io {

AtomicFile::Descriptor::~Descriptor() {
  if (number >= 0) close(number);
}

void AtomicFile::check(bool succeeded) const {
  if (!succeeded)
    fail<IoError>("cannot write {}: {}", path_, std::generic_category().message(errno));
}

std::string AtomicFile::proc_path() const { return fmt::format("/proc/self/fd/{}", file_.number); }

// Where the system has them, a file without a name leaves nothing behind a killed process.
bool AtomicFile::create_unnamed() {
#ifdef O_TMPFILE
  if (access("/proc/self/fd", X_OK) == 0)
    file_.number = openat(folder_.number, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
#endif
  return file_.number >= 0;
}

template <class Create>
void AtomicFile::take_temporary_name(const Create& create) {
  static std::atomic<std::uint64_t> serial = 0;
  while (temporary_.empty()) {
    const std::string name = fmt::format(".heddle-{}-{}.tmp", getpid(), serial++);
    if (create(name.c_str())) {
      temporary_ = name;
    } else {
      check(errno == EEXIST);
    }
  }
}

AtomicFile::AtomicFile(const std::string& path) : path_(path) {
  const std::filesystem::path target = file_to_replace("save", path);
  name_ = target.filename();
  const std::string folder = target.has_parent_path() ? target.parent_path() : ".";
  folder_.number = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  check(folder_.number >= 0);
  if (!create_unnamed()) {
    take_temporary_name([&](const char* name) {
      file_.number = openat(folder_.number, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      return file_.number >= 0;
    });
  }
  // Some file systems have no permissions, so a refusal is no failure.
  if (struct stat old{}; stat(target.c_str(), &old) == 0) fchmod(file_.number, old.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlinkat(folder_.number, temporary_.c_str(), 0);
}

void AtomicFile::write(std::string_view bytes) {
  // A write past this limit would raise SIGXFSZ, which ends the process.
  if (rlimit limit{};
      getrlimit(RLIMIT_FSIZE, &limit) == 0 && position_ + bytes.size() > limit.rlim_cur) {
    errno = EFBIG;
    check(false);
  }
  while (!bytes.empty()) {
    const ssize_t count = pwrite(file_.number, bytes.data(), bytes.size(), position_);
    if (count < 0 && errno == EINTR) continue;
    check(count >= 0);
    bytes.remove_prefix(count);
    position_ += count;
  }
}

void AtomicFile::commit() {
  check(fsync(file_.number) == 0);
  // A link cannot replace a file, so an unnamed one takes a temporary name too.
  take_temporary_name([&](const char* name) {
    return linkat(AT_FDCWD, proc_path().c_str(), folder_.number, name, AT_SYMLINK_FOLLOW) == 0;
  });
  check(renameat(folder_.number, temporary_.c_str(), folder_.number, name_.c_str()) == 0);
  temporary_.clear();
  // EINVAL: this file system has no way to sync a folder.
  check(fsync(folder_.number) == 0 || errno == EINVAL);
}

void write_durably(const std::string& path, std::string_view content) {
  AtomicFile file(path);
  file.write(content);
  file.commit();
}

}  // namespace heddle::io
