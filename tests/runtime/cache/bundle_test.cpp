// Bundles of made-up binaries. One that is loaded stays so, hence each test's own sources.
#include <sys/stat.h>

#include "runtime/cache/cache_fixture.h"

namespace heddle::test {
namespace {

class Bundle : public WithCache {
 protected:
  static void store(const std::string& source, const std::string& needs, std::string binary,
                    const char* toolchain = "cc") {
    runtime::KernelCache("my kernel\n", "")
        .get(toolchain, source, [&] { return binary; }, {.dialect = "C", .needs = needs});
  }

  /// The binary, or why there is none.
  static std::string find(const std::string& source, const char* offers = "cpu") {
    const auto found = runtime::KernelCache().find_bundled("C", source, offers);
    return found.binary.value_or(found.problem);
  }
};

TEST_F(Bundle, OutlivesTheCacheAndItsOwnFile) {
  const std::string binary("two\nlines\0\xff", 11);
  store("outlives", "cpu", binary);
  store("also", "cpu", "");
  compiles("no machine code");
  EXPECT_EQ(export_kernel_bundle(bundle), 2);
  clear_kernel_cache();
  EXPECT_EQ(load_kernel_bundle(bundle), 2);
  fs::remove(bundle);
  EXPECT_EQ(find("outlives"), binary);
  EXPECT_EQ(find("also"), "");
  EXPECT_THAT(find("outlives, edited"), testing::HasSubstr("not in the bundle"));
  EXPECT_EQ(kernel_cache_info().entries, 0);
}

TEST_F(Bundle, GivesOnlyWhatTheMachineCanRun) {
  store("needs", "cpu avx2", "for avx2");
  store("needs", "cpu neon", "for neon");
  export_kernel_bundle(bundle);
  load_kernel_bundle(bundle);
  EXPECT_EQ(find("needs", "avx2 fma cpu"), "for avx2");
  EXPECT_EQ(find("needs", "cpu neon"), "for neon");
  EXPECT_THAT(find("needs", "cpu avx avx22 xneon"), testing::HasSubstr("lacks (neon)"));
}

TEST_F(Bundle, KeepsTheCompilerThatWasUsedLast) {
  store("latest", "cpu", "gcc's", "gcc");
  store("latest", "cpu", "clang's", "clang");
  store("latest", "cpu", "gcc's", "gcc");
  EXPECT_EQ(export_kernel_bundle(bundle), 1);
  const ScopedVariable named("HEDDLE_KERNEL_BUNDLE", bundle);
  EXPECT_EQ(find("latest"), "gcc's");
}

// Every later release must read these bytes.
TEST_F(Bundle, FormatOneIsRead) {
  const std::string bytes =
      "heddle-kernel-bundle 1\n8638094a743d3f59ad5e506f67894add\n"
      "3a14bddfd19ac0737b4af9d95a6984d5 6 my_kernel_ cpu x86_64\nbinary";
  store("format one", "cpu x86_64", "binary");
  export_kernel_bundle(bundle);
  EXPECT_EQ(read_file(bundle), bytes);
  EXPECT_EQ(load_kernel_bundle(folder.write("old", bytes)), 1);
  EXPECT_EQ(find("format one", "cpu x86_64"), "binary");
}

TEST_F(Bundle, AnyDamageIsRefusedWhole) {
  store("damaged", "cpu", "binary");
  store("damaged too", "cpu", "binary");
  export_kernel_bundle(bundle);
  const std::string whole = read_file(bundle);
  const auto load = [&](const std::string& bytes) {
    return [&, bytes] { load_kernel_bundle(folder.write("other", bytes)); };
  };
  for (std::size_t i = 0; i < whole.size(); ++i) {
    std::string changed = whole;
    changed[i] ^= 1;
    EXPECT_THAT(load(changed), fails_with<ValueError>(folder.path("other"))) << i;
    EXPECT_THAT(load(whole.substr(0, i)), fails_with<ValueError>(folder.path("other"))) << i;
  }
  EXPECT_NE(find("damaged"), "binary");
  EXPECT_THAT(load("heddle-kernel-bundle 2\n"), fails_with<UnsupportedError>("has format 2"));
  EXPECT_THAT(load("{}"), fails_with<ValueError>("is not one"));
  EXPECT_THAT([&] { load_kernel_bundle(folder.path()); }, fails_with<IoError>("Is a directory"));
  const ScopedVariable named("HEDDLE_KERNEL_BUNDLE", folder.path("absent"));
  EXPECT_THAT([] { find("damaged"); }, fails_with<IoError>("absent: No such file"));
}

TEST_F(Bundle, APipeIsRefusedWithoutWaiting) {
  ASSERT_EQ(mkfifo(bundle.c_str(), S_IRWXU), 0);
  const pid_t child = start_process([&] {
    alarm(20);
    EXPECT_THAT([&] { load_kernel_bundle(bundle); }, fails_with("not a regular file"));
  });
  EXPECT_EQ(status_of(child), 0);
}

TEST_F(Bundle, ExportLeavesOutDamagedEntriesAndLosesNothing) {
  write_file_atomically(bundle, "the previous one");
  store("lost", "cpu", "binary");
  write_file_atomically(files_in(entries).at(0), "damaged");
  EXPECT_THAT([&] { export_kernel_bundle(bundle); }, fails_with<ValueError>("run the program"));
  EXPECT_EQ(read_file(bundle), "the previous one");

  store("kept", "cpu", "binary");
  EXPECT_THAT([&] { export_kernel_bundle(folder.path()); }, fails_with<IoError>("name a file"));
  EXPECT_THAT([&] { export_kernel_bundle(folder.path("a/b")); }, fails_with<IoError>("No such"));
  fs::create_symlink(bundle, folder.path("link"));
  EXPECT_EQ(export_kernel_bundle(folder.path("link")), 1);
  EXPECT_EQ(load_kernel_bundle(bundle), 1);
}

}  // namespace
}  // namespace heddle::test
