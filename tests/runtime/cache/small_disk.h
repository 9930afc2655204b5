#pragma once

#include <sched.h>
#include <sys/mount.h>

#include "runtime/cache/cache_fixture.h"

namespace heddle::test {

/// Runs `work` in a new process, to which alone `folder` is an empty disk of 1 MiB. Skips the test
/// where the system does not allow that.
inline void on_a_small_disk(const std::string& folder, const std::function<void()>& work) {
  constexpr int kNotAllowed = 77;
  fs::create_directories(folder);
  const int status = status_of(start_process([&] {
    if (unshare(CLONE_NEWNS) != 0 || mount("none", "/", "", MS_REC | MS_PRIVATE, "") != 0 ||
        mount("small", folder.c_str(), "tmpfs", 0, "size=1m") != 0) {
      _exit(kNotAllowed);
    }
    work();
  }));
  if (WIFEXITED(status) && WEXITSTATUS(status) == kNotAllowed)
    GTEST_SKIP() << "only root can mount a disk";
  EXPECT_EQ(status, 0);
}

/// Fills such a disk with a file, but for `room` bytes.
inline void fill_disk(const std::string& file, std::size_t room) {
  std::ofstream(file) << std::string(2 << 20, 'x');
  fs::resize_file(file, fs::file_size(file) - room);
}

}  // namespace heddle::test
