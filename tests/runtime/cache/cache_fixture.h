// What the kernel cache's tests share.
#pragma once

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <heddle/runtime/kernel_cache.h>

#include <cstdio>
#include <functional>

#include "base/files.h"
#include "runtime/kernel_cache.h"
#include "support/errors.h"
#include "support/files.h"

namespace heddle::test {

namespace fs = std::filesystem;

/// Runs `work` in a new process, which exits with 0 unless it throws or an expectation fails.
inline pid_t start_process(const std::function<void()>& work) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error("cannot fork");
  if (child > 0) return child;
  EXPECT_NO_THROW(work());
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

/// As `waitpid` gives it.
inline int status_of(pid_t child, int options = 0) {
  int status = -1;
  waitpid(child, &status, options);
  return status;
}

/// The paths in a folder that end in `ending`, but for hidden ones.
inline std::vector<std::string> files_in(const std::string& folder, std::string_view ending = "") {
  std::vector<std::string> paths;
  for (const auto& file : fs::directory_iterator(folder)) {
    const std::string name = file.path().filename();
    if (!name.starts_with('.') && name.ends_with(ending)) paths.push_back(file.path());
  }
  return paths;
}

/// Each test has an empty cache of its own.
class WithCache : public testing::Test {
 protected:
  /// Gets a binary through a new cache, as a new process would, and says whether it was compiled.
  /// The binary is the source and `padding` more bytes.
  static bool compiles(const std::string& source = "code", std::size_t padding = 0) {
    runtime::KernelCache cache;
    std::string binary = source + std::string(padding, '\0');
    EXPECT_TRUE(cache.get("cc", source, [&] { return binary; }) == binary) << source;
    EXPECT_EQ(cache.compiled() + cache.from_disk(), 1);
    return cache.compiled() == 1;
  }

  TemporaryFolder folder;
  std::string entries = folder.path("cache/kernels");
  std::string bundle = folder.path("my kernels.bundle");

 private:
  ScopedVariable root_{"HEDDLE_CACHE_DIR", folder.path("cache")};
  ScopedVariable limit_{"HEDDLE_CACHE_LIMIT", std::nullopt};
  ScopedVariable bundle_{"HEDDLE_KERNEL_BUNDLE", std::nullopt};
};

}  // namespace heddle::test
