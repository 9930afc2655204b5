#include "runtime/kernel_cache.h"

#include <gmock/gmock.h>

#include "base/files.h"
#include "support/files.h"

namespace heddle {
namespace {

namespace fs = std::filesystem;

class KernelCache : public testing::Test {
 protected:
  /// Gets a binary through a new cache, as a new process would, and says whether it was compiled.
  static bool compiles(const std::string& toolchain = "cc", const std::string& source = "code") {
    runtime::KernelCache cache;
    std::string binary = toolchain + '\0' + source;
    EXPECT_EQ(cache.get(toolchain, source, [&] { return binary; }), binary);
    EXPECT_EQ(cache.compiled() + cache.from_disk(), 1);
    return cache.compiled() == 1;
  }

  test::TemporaryFolder folder;
  test::ScopedVariable variable{"HEDDLE_CACHE_DIR", folder.path()};
  std::string entries = folder.path("kernels");
};

TEST_F(KernelCache, TheKeyIsTheSourceAndTheToolchain) {
  EXPECT_TRUE(compiles());
  EXPECT_FALSE(compiles());
  EXPECT_TRUE(compiles("cc", "edited code"));
  EXPECT_TRUE(compiles("cc -O3", "code"));
  EXPECT_TRUE(compiles("c", "ccode"));
}

TEST_F(KernelCache, ADamagedEntryCostsOneCompilation) {
  compiles();
  const std::string path = fs::directory_iterator(entries)->path();
  const std::string whole = read_file(path);
  const std::string cut = whole.substr(0, whole.size() - 1);
  for (const std::string& damaged : {std::string(), cut, cut + "?", whole + "?"}) {
    write_file_atomically(path, damaged);
    EXPECT_TRUE(compiles());
    EXPECT_FALSE(compiles());
  }
}

TEST_F(KernelCache, TrustsOnlyAPrivateFolder) {
  compiles();
  EXPECT_EQ(fs::status(entries).permissions(), fs::perms::owner_all);
  fs::permissions(entries, fs::perms::all);
  EXPECT_TRUE(compiles());
}

TEST_F(KernelCache, WorksWithoutAFolder) {
  const test::ScopedVariable file("HEDDLE_CACHE_DIR", folder.write("file", ""));
  EXPECT_TRUE(compiles());
  EXPECT_TRUE(compiles());
}

TEST_F(KernelCache, DumpsSourceAndBinaryWhenAsked) {
  compiles();
  const test::ScopedVariable dump("HEDDLE_DUMP_DIR", folder.path("dump"));
  compiles();
  std::vector<std::string> contents;
  for (const auto& file : fs::directory_iterator(folder.path("dump"))) {
    contents.push_back(read_file(file.path()));
  }
  EXPECT_THAT(contents, testing::UnorderedElementsAre("code", std::string("cc\0code", 7)));
}

}  // namespace
}  // namespace heddle
