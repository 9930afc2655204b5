// Disks that refuse, and processes that share a folder or die in it.
#include <sys/resource.h>

#include <csignal>

#include "runtime/cache/small_disk.h"

namespace heddle::test {
namespace {

using Disk = WithCache;

TEST_F(Disk, AReadOnlyFolderIsStillRead) {
  fs::permissions(folder.path(), fs::perms::all);
  const pid_t child = start_process([&] {
    constexpr uid_t kNobody = 65534;
    if (geteuid() == 0) {  // Whom permissions do not stop.
      ASSERT_EQ(setuid(kNobody), 0);
    }
    compiles();
    fs::permissions(entries, fs::perms::owner_read | fs::perms::owner_exec);
    EXPECT_FALSE(compiles());
    EXPECT_TRUE(compiles("more"));
    EXPECT_TRUE(compiles("more"));
    EXPECT_THAT(clear_kernel_cache, fails_with<IoError>("Permission denied"));
    EXPECT_THAT(kernel_cache_info().problem, testing::HasSubstr("Permission denied"));
    fs::permissions(entries, fs::perms::owner_all);
    fs::permissions(entries + "/.usage", fs::perms::owner_read);
    EXPECT_THAT(kernel_cache_info().problem, testing::HasSubstr(".usage"));
    fs::remove(entries + "/.usage");
    EXPECT_EQ(kernel_cache_info().problem, "");
    EXPECT_TRUE(compiles("more"));
    EXPECT_FALSE(compiles("more"));
  });
  EXPECT_EQ(status_of(child), 0);
}

TEST_F(Disk, ALockThatCannotBeWrittenIsReported) {
  compiles();
  fs::remove(entries + "/.usage");
  fs::create_directory(entries + "/.usage");
  EXPECT_FALSE(compiles());
  EXPECT_EQ(kernel_cache_info().entries, 1);
  EXPECT_THAT(kernel_cache_info().problem, testing::HasSubstr("nothing can be stored"));
}

TEST_F(Disk, ALimitOnFileSizesRaisesNoSignal) {
  compiles();
  for (const rlim_t bytes : {0, 10, 1000}) {
    const pid_t child = start_process([&] {
      const rlimit limit{bytes, bytes};
      ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
      EXPECT_FALSE(compiles());
      EXPECT_TRUE(compiles("large", 5000));
    });
    EXPECT_EQ(status_of(child), 0) << bytes;
  }
  EXPECT_EQ(files_in(entries).size(), 1);
}

TEST_F(Disk, AFullOneCostsCompilationsUntilThereIsRoom) {
  on_a_small_disk(folder.path("cache"), [&] {
    const std::string filler = folder.path("cache/filler");
    fill_disk(filler, 0);
    EXPECT_TRUE(compiles());
    fs::remove(filler);
    EXPECT_TRUE(compiles());
    for (const std::size_t room : {0, 16 << 10}) {
      fill_disk(filler, room);
      EXPECT_FALSE(compiles());
      EXPECT_TRUE(compiles("large", 100'000));
      EXPECT_EQ(files_in(entries).size(), 1);
    }
    fs::remove(filler);
    EXPECT_TRUE(compiles("large", 100'000));
    EXPECT_FALSE(compiles("large", 100'000));
  });
}

TEST_F(Disk, ProcessesShareAFolderWhileTheyEvictAndClear) {
  const ScopedVariable limit("HEDDLE_CACHE_LIMIT", "100K");
  std::vector<pid_t> children;
  for (const int stride : {1, 3, 7, 9}) {
    children.push_back(start_process([&] {
      for (int step = 0; step < 200; ++step) {
        compiles(std::to_string(step * stride % 20), 10'000);
        if (stride == 1 && step % 50 == 0) clear_kernel_cache();
      }
    }));
  }
  for (const pid_t child : children) EXPECT_EQ(status_of(child), 0);
  EXPECT_LE(kernel_cache_info().bytes, 100 << 10);
  EXPECT_THAT(files_in(entries, ".tmp"), testing::IsEmpty());
  EXPECT_EQ(status_of(start_process([] { compiles("theirs"); })), 0);
  EXPECT_FALSE(compiles("theirs"));
}

class Interrupted : public WithCache {
 protected:
  static constexpr std::size_t kPadding = 2 << 20;

  /// Starts a process that stores entries for ever, and returns it stopped in the middle of one.
  pid_t stop_a_writer(const std::string& prefix) const {
    const pid_t child = start_process([&] {
      for (int i = 0;; ++i) compiles(prefix + std::to_string(i), kPadding);
    });
    const auto is_writing = [&] { return !files_in(entries, ".tmp").empty(); };
    while (waitpid(child, nullptr, WNOHANG) == 0) {
      if (!is_writing()) continue;
      kill(child, SIGSTOP);
      if (!WIFSTOPPED(status_of(child, WUNTRACED))) break;
      if (is_writing()) return child;
      kill(child, SIGCONT);
    }
    throw std::runtime_error("the writer ended by itself");
  }

  static void end(pid_t child) {
    kill(child, SIGKILL);
    EXPECT_EQ(WTERMSIG(status_of(child)), SIGKILL);
  }

 private:
  ScopedVariable small_{"HEDDLE_CACHE_LIMIT", "16M"};
};

TEST_F(Interrupted, ProcessesKilledInTheMiddleOfAWriteLeaveAWorkingCache) {
  compiles();
  for (int round = 0; round < 8; ++round) {
    const std::string prefix = std::to_string(round) + " ";
    end(stop_a_writer(prefix));
    ASSERT_EQ(files_in(entries, ".tmp").size(), 1);
    // The next to store finds the lock free, and sweeps up.
    EXPECT_TRUE(compiles(prefix));
    EXPECT_THAT(files_in(entries, ".tmp"), testing::IsEmpty());
    for (const char* number : {"0", "1"}) {
      compiles(prefix + number, kPadding);
      EXPECT_FALSE(compiles(prefix + number, kPadding));
    }
    EXPECT_LE(kernel_cache_info().bytes, 16 << 20);
  }
}

TEST_F(Interrupted, ASuspendedWriterStopsNobody) {
  compiles();
  const pid_t writer = stop_a_writer("");
  EXPECT_TRUE(compiles("more"));
  EXPECT_EQ(files_in(entries, ".tmp").size(), 1);
  end(writer);
  clear_kernel_cache();
  EXPECT_THAT(files_in(entries), testing::IsEmpty());
}

}  // namespace
}  // namespace heddle::test
