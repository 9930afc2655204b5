#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "base/fail.h"

namespace heddle {
namespace {

[[noreturn]] void fail_on(const char* action, const std::string& path, int error = errno) {
  fail<IoError>("cannot {} {}: {}", action, path, std::generic_category().message(error));
}

class Descriptor {
 public:
  Descriptor(int number, const char* action, const std::string& path) : number_(number) {
    if (number < 0) fail_on(action, path);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }
  int get() const { return number_; }

 private:
  int number_;
};

/// Opens a new file, whose name is `path` and more that ends in ".tmp". Unlike `mkstemp`, it leaves
/// the mode to the umask.
int create_beside(const std::string& path, std::string& name) {
  static std::atomic<std::uint64_t> serial = 0;
  while (true) {
    name = fmt::format("{}.{}-{}.tmp", path, getpid(), serial++);
    const int file = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file >= 0 || errno != EEXIST) return file;
  }
}

}  // namespace

std::string read_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC), "open", path);
  std::string content;
  std::array<char, 1 << 16> chunk{};
  while (true) {
    const ssize_t count = read(file.get(), chunk.data(), chunk.size());
    if (count == 0) return content;
    if (count > 0) content.append(chunk.data(), count);
    if (count < 0 && errno != EINTR) fail_on("read", path);
  }
}

void write_file_atomically(const std::string& path, std::string_view content) {
  // A write past this limit would raise SIGXFSZ, which ends the process.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && content.size() > limit.rlim_cur)
    fail_on("write", path, EFBIG);
  std::string temporary;
  const Descriptor file(create_beside(path, temporary), "write", path);
  while (!content.empty()) {
    const ssize_t count = write(file.get(), content.data(), content.size());
    if (count < 0 && errno != EINTR) break;
    if (count > 0) content.remove_prefix(count);
  }
  if (!content.empty() || std::rename(temporary.c_str(), path.c_str()) != 0) {
    const int error = errno;
    unlink(temporary.c_str());
    fail_on("write", path, error);
  }
}

void make_durable(const std::string& folder) {
  const Descriptor handle(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), "sync", folder);
  // Some file systems cannot sync a folder, and need not.
  if (fsync(handle.get()) != 0 && errno != EINVAL) fail_on("sync", folder);
}

std::string file_to_replace(std::string_view operation, const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!fs::exists(status)) return path;
  const fs::path file = fs::canonical(path, error);
  if (error || !fs::is_regular_file(status))
    fail<IoError>("{}: {} is a folder or a device; name a file", operation, path);
  return file;
}

MappedFile::MappedFile(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC), "open", path);
  struct stat status{};
  if (fstat(file.get(), &status) != 0) fail_on("read", path);
  if (S_ISDIR(status.st_mode)) fail_on("read", path, EISDIR);
  size_ = status.st_size;
  if (size_ == 0) return;
  void* address =
      mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.get(), 0);
  if (address == MAP_FAILED) fail_on("map", path);
  data_ = static_cast<std::byte*>(address);
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace heddle
