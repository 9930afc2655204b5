#include "drivers/cpu/temporary_folder.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <vector>

#include "base/fail.h"
#include "base/files.h"
#include "base/settings.h"

namespace heddle::drivers::cpu {

TemporaryFolder::TemporaryFolder(const std::string& parent) {
  std::error_code ignored;
  path_ = std::filesystem::absolute(parent + "/heddle-XXXXXX", ignored);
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
