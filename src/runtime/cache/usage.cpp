#include "runtime/cache/usage.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <thread>

#include "base/fail.h"

namespace heddle::runtime::cache {
namespace {

// The count has a fixed width, so that one write in place replaces it even on a full disk.
constexpr int kCountDigits = 18;

std::string usage_path(const std::string& folder) { return folder + "/.usage"; }

bool write_count(int file, const std::string& text) {
  // A write at or past this limit would raise SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < text.size()) return false;
  return pwrite(file, text.data(), text.size(), 0) == std::ssize(text);
}

}  // namespace

std::string Usage::problem(const std::string& folder) {
  const std::string path = usage_path(folder);
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return {};
  if (S_ISREG(status.st_mode) && faccessat(AT_FDCWD, path.c_str(), R_OK | W_OK, AT_EACCESS) == 0)
    return {};
  return fmt::format("nothing can be stored, as {} is not a writable file; remove it", path);
}

Usage::Usage(const std::string& folder)
    : file_(open(usage_path(folder).c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW,
                 S_IRUSR | S_IWUSR)) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  // Any other error means a file system without locks, where the count may drift until a trim.
  while (held() && flock(file_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (std::chrono::steady_clock::now() > deadline) {
      close(file_);
      file_ = -1;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

Usage::~Usage() {
  if (!held()) return;
  flock(file_, LOCK_UN);  // Closing is not enough where a forked child shares the descriptor.
  close(file_);
}

std::optional<std::int64_t> Usage::bytes() const {
  std::array<char, kCountDigits> text{};
  if (pread(file_, text.data(), text.size(), 0) != kCountDigits) return std::nullopt;
  std::int64_t count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 0) return std::nullopt;
  return count;
}

bool Usage::invalidate() const { return write_count(file_, std::string(kCountDigits, '?') + '\n'); }

void Usage::record(std::int64_t bytes) const {
  write_count(file_, fmt::format("{:0{}}\n", bytes, kCountDigits));
}

}  // namespace heddle::runtime::cache
