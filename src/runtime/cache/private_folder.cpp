#include "runtime/cache/private_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "base/fail.h"
#include "base/settings.h"
#include "runtime/cache/entry.h"

namespace heddle::runtime::cache {

PrivateFolder::PrivateFolder(const std::string& name) {
  if (const auto root = setting("HEDDLE_CACHE_DIR")) {
    path_ = *root + '/' + name;
  } else if (const auto home = user_cache_directory()) {
    path_ = *home + "/heddle/" + name;
  } else {
    problem_ = "there is no home folder; set HEDDLE_CACHE_DIR";
    return;
  }
  inspect();
}

void PrivateFolder::inspect() {
  struct stat status{};
  if (stat(path_.c_str(), &status) != 0) {
    if (errno == ENOENT) return;
    problem_ = std::generic_category().message(errno);
  } else if (!S_ISDIR(status.st_mode)) {
    problem_ = "it is not a folder";
  } else if (status.st_uid != geteuid()) {
    problem_ = "another user owns it";
  } else if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    problem_ = "other users can write to it";
  } else {
    mode_ = status.st_mode;
    usable_ = true;
    return;
  }
  problem_ += "; remove it, or set HEDDLE_CACHE_DIR to another";
}

std::string PrivateFolder::problem_with_storing() const {
  if (!problem_.empty()) return problem_;
  std::error_code ignored;
  // One that is absent would be made in the nearest that exists.
  for (auto folder = std::filesystem::absolute(path_, ignored);; folder = folder.parent_path()) {
    if (faccessat(AT_FDCWD, folder.c_str(), W_OK | X_OK, AT_EACCESS) == 0) return {};
    if (errno == ENOENT && folder.has_relative_path()) continue;
    const std::string reason = std::generic_category().message(errno);
    return fmt::format("nothing can be stored in {}: {}; set HEDDLE_CACHE_DIR to another",
                       folder.string(), reason);
  }
}

bool PrivateFolder::prepare_to_write() {
  if (!usable_ && problem_.empty()) {
    std::error_code ignored;
    std::filesystem::create_directories(std::filesystem::path(path_).parent_path(), ignored);
    mkdir(path_.c_str(), S_IRWXU);
    inspect();
  }
  // Files have the mode that the umask gives them, so it is the folder that hides them.
  if (usable_ && (mode_ & (S_IRWXG | S_IRWXO)) != 0) chmod(path_.c_str(), mode_ & S_IRWXU);
  return usable_;
}

std::vector<std::string> PrivateFolder::keyed_names() const {
  std::vector<std::string> names;
  if (!usable_) return names;
  std::error_code error;
  for (std::filesystem::directory_iterator at(path_, error), end; !error && at != end;
       at.increment(error)) {
    std::string name = at->path().filename();
    if (std::min(name.size(), name.find_first_not_of("0123456789abcdef")) == kHashDigits)
      names.push_back(std::move(name));
  }
  return names;
}

}  // namespace heddle::runtime::cache
