#include "drivers/cpu/temporary_folder.h"

#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <filesystem>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/files.h"
#include "base/settings.h"

namespace heddle::drivers::cpu {
namespace {

// Long enough that no folder of the user's own has such a name.
constexpr std::string_view kFolderPattern = "heddle-cpu-compiler-XXXXXX";

/// Removes this user's folders that killed processes have left. A compilation that was only
/// suspended so long starts again in the next place.
void remove_abandoned_folders(const std::string& parent) {
  constexpr std::time_t kStaleSeconds = 3600;
  const std::string_view prefix = kFolderPattern.substr(0, kFolderPattern.find('X'));
  std::error_code error;
  for (std::filesystem::directory_iterator at(parent, error), end; !error && at != end;
       at.increment(error)) {
    const std::string name = at->path().filename();
    if (name.size() != kFolderPattern.size() || !name.starts_with(prefix)) continue;
    struct stat status{};
    if (lstat(at->path().c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
        status.st_uid != geteuid() || std::time(nullptr) - status.st_mtime < kStaleSeconds) {
      continue;
    }
    std::error_code ignored;
    std::filesystem::remove_all(at->path(), ignored);
  }
}

}  // namespace

TemporaryFolder::TemporaryFolder(const std::string& parent) {
  thread_local std::size_t swept = 0;  // Not for each kernel, as a shared folder can be large.
  if (const std::size_t hash = std::hash<std::string>()(parent); std::exchange(swept, hash) != hash)
    remove_abandoned_folders(parent);
  std::error_code ignored;
  path_ = std::filesystem::absolute(fmt::format("{}/{}", parent, kFolderPattern), ignored);
  if (mkdtemp(path_.data()) == nullptr) {
    const std::string reason = std::generic_category().message(errno);
    fail<IoError>("cannot create a folder in {}: {}", parent, reason);
  }
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void TemporaryFolder::require_room() const {
  // More than the files of any kernel. Only a write finds a quota as well as a full disk.
  constexpr std::size_t kRoom = 4 << 20;
  write_file_atomically(file("room"), std::string(kRoom, '\0'));
}

void in_temporary_folder(const char* action,
                         const std::function<void(const TemporaryFolder&)>& work) {
  // The second is in memory, and so has room when the disk has none.
  std::vector<std::string> parents{"/tmp", "/dev/shm", "/var/tmp"};
  if (const auto chosen = setting("TMPDIR")) {
    std::erase(parents, *chosen);
    parents.insert(parents.begin(), *chosen);
  }
  std::string first_problem;
  for (const std::string& parent : parents) {
    try {
      return work(TemporaryFolder(parent));
    } catch (const IoError& error) {
      if (first_problem.empty()) first_problem = error.what();
    }
  }
  fail<DeviceError>("cpu: cannot {} in any of {} ({}); set TMPDIR to a writable folder", action,
                    fmt::join(parents, ", "), first_problem);
}

}  // namespace heddle::drivers::cpu
