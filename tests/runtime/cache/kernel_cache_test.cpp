// Keys, entries, and whose folder is trusted.
#include <sys/stat.h>

#include "runtime/cache/cache_fixture.h"

namespace heddle::test {
namespace {

using KernelCache = WithCache;

TEST_F(KernelCache, TheKeyIsTheSourceAndTheToolchain) {
  runtime::KernelCache cache;
  int compilations = 0;
  const auto get = [&](const char* toolchain, const char* source, runtime::Portable portable = {}) {
    return cache.get(toolchain, source, [&] { return std::to_string(++compilations); }, portable);
  };
  EXPECT_EQ(get("cc", "code"), "1");
  EXPECT_EQ(get("cc", "edited code"), "2");
  EXPECT_EQ(get("cc -O3", "code"), "3");
  EXPECT_EQ(get("c", "ccode"), "4");
  EXPECT_EQ(get("cc", "code", {.dialect = "C23"}), "5");
  EXPECT_EQ(get("cc", "code", {.needs = "avx2"}), "6");
  EXPECT_EQ(get("cc", "code"), "1");
}

TEST_F(KernelCache, ADamagedEntryCostsOneCompilation) {
  compiles();
  const std::string path = files_in(entries).at(0);
  const std::string whole = read_file(path);
  std::vector<std::string> versions{whole + "?"};
  for (std::size_t i = 0; i < whole.size(); ++i) {
    versions.push_back(whole.substr(0, i));
    versions.emplace_back(whole)[i] ^= 1;
  }
  for (const std::string& damaged : versions) {
    write_file_atomically(path, damaged);
    EXPECT_TRUE(compiles());
    EXPECT_FALSE(compiles());
  }
}

TEST_F(KernelCache, WhatIsNoEntryOfItsKeyIsReplaced) {
  compiles("first");
  const std::string first = files_in(entries).at(0);
  const std::string content = read_file(first);
  fs::remove(first);
  compiles("second");
  const std::string path = files_in(entries).at(0);
  const std::function<void()> damages[] = {
      [&] { write_file_atomically(path, content); },
      [&] { ASSERT_EQ(mkfifo(path.c_str(), S_IRWXU), 0); },
      [&] { fs::create_symlink(folder.write("elsewhere", "mine"), path); },
      [&] {
        write_file_atomically(path, "");
        fs::resize_file(path, std::int64_t{1} << 36);
      }};
  for (const auto& damage : damages) {
    fs::remove(path);
    damage();
    EXPECT_TRUE(compiles("second"));
    EXPECT_FALSE(compiles("second"));
  }
  EXPECT_EQ(read_file(folder.path("elsewhere")), "mine");
}

TEST_F(KernelCache, AFailedCompilationLeavesNothing) {
  runtime::KernelCache cache;
  const auto refuse = []() -> std::string { throw DeviceError("no luck"); };
  EXPECT_THAT([&] { cache.get("cc", "code", refuse); }, fails_with<DeviceError>("no luck"));
  EXPECT_EQ(kernel_cache_info().entries, 0);
  EXPECT_TRUE(compiles());
  EXPECT_FALSE(compiles());
}

TEST_F(KernelCache, TheFolderIsPrivateWhateverTheUmask) {
  const mode_t previous = umask(0);
  compiles();
  umask(previous);
  EXPECT_EQ(fs::status(entries).permissions(), fs::perms::owner_all);
  fs::permissions(entries, fs::perms::others_read | fs::perms::others_exec, fs::perm_options::add);
  compiles("more");
  EXPECT_EQ(fs::status(entries).permissions(), fs::perms::owner_all);
}

TEST_F(KernelCache, AFolderThatOthersCanWriteIsNotUsed) {
  compiles();
  for (const fs::perms others : {fs::perms::group_write, fs::perms::others_write}) {
    fs::permissions(entries, fs::perms::owner_all | others);
    EXPECT_TRUE(compiles());
    EXPECT_TRUE(compiles("more"));
    EXPECT_EQ(files_in(entries).size(), 1);
    EXPECT_THAT(kernel_cache_info().problem, testing::HasSubstr("other users can write"));
    EXPECT_THAT(clear_kernel_cache, fails_with<IoError>("other users can write"));
    EXPECT_THAT([&] { export_kernel_bundle(bundle); },
                fails_with<IoError>("other users can write"));
  }
}

TEST_F(KernelCache, WhatAnotherUserOwnsIsNotUsed) {
  compiles();
  const uid_t other = geteuid() + 1;
  if (chown(files_in(entries).at(0).c_str(), other, getegid()) != 0)
    GTEST_SKIP() << "only root can give a file away";
  EXPECT_TRUE(compiles());
  EXPECT_FALSE(compiles());
  ASSERT_EQ(chown(entries.c_str(), other, getegid()), 0);
  EXPECT_TRUE(compiles());
  EXPECT_THAT(kernel_cache_info().problem, testing::HasSubstr("another user owns it"));
}

TEST_F(KernelCache, WorksWithoutAFolder) {
  const ScopedVariable file("HEDDLE_CACHE_DIR", folder.write("file", ""));
  EXPECT_TRUE(compiles());
  EXPECT_TRUE(compiles());
  EXPECT_THAT(kernel_cache_info().problem, testing::HasSubstr("Not a directory"));
}

TEST_F(KernelCache, ShowingAndClearingCreateNothing) {
  const KernelCacheInfo info = kernel_cache_info();
  EXPECT_EQ(info.folder, entries);
  EXPECT_EQ(info.problem, "");
  EXPECT_EQ(info.entries, 0);
  EXPECT_EQ(info.limit_bytes, 1 << 30);
  EXPECT_EQ(clear_kernel_cache(), 0);
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

}  // namespace
}  // namespace heddle::test
