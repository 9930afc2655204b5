// HEDDLE_LOG_COMPILES and HEDDLE_DUMP_DIR.
#include "runtime/cache/cpu_fixture.h"

namespace heddle::test {
namespace {

using Diagnostics = WithCpuCache;

std::string printed_by(const std::function<void()>& work) {
  testing::internal::CaptureStderr();
  EXPECT_NO_THROW(work());
  return testing::internal::GetCapturedStderr();
}

auto logs_one(const std::string& outcome, const std::string& name = "apply") {
  return testing::MatchesRegex("heddle: kernel " + name + " on cpu[0-9]+: " + outcome +
                               " in [0-9]+\\.[0-9] ms\n");
}

TEST_F(Diagnostics, TheLogSaysWhereEachKernelCameFrom) {
  const ScopedVariable unset("HEDDLE_LOG_COMPILES", std::nullopt);
  EXPECT_EQ(printed_by([] { apply(thrice); }), "");
  const ScopedVariable log("HEDDLE_LOG_COMPILES", "1");
  EXPECT_THAT(printed_by([] { apply(twice); }), logs_one("compiled"));
  EXPECT_THAT(printed_by([] { apply(twice); }), logs_one("read from disk"));
  export_kernel_bundle(bundle);
  const ScopedVariable named("HEDDLE_KERNEL_BUNDLE", bundle);
  EXPECT_THAT(printed_by([] { apply(twice); }), logs_one("read from a bundle"));

  const ScopedVariable broken("HEDDLE_CC", script("exit 1"));
  EXPECT_THAT(printed_by([] { EXPECT_THROW(apply(twice, "two\nlines"), DeviceError); }),
              logs_one("failed", "two lines"));
  const ScopedVariable wrong("HEDDLE_LOG_COMPILES", "loudly");
  EXPECT_THAT([] { apply(twice); }, fails_with<ValueError>("HEDDLE_LOG_COMPILES"));
}

TEST_F(Diagnostics, IrSourceAndBinaryAreDumpedFromAWarmCacheToo) {
  apply(twice);
  const std::string dump = folder.path("new/dump");
  const ScopedVariable named("HEDDLE_DUMP_DIR", dump);
  apply(twice);
  const std::string ir = files_in(dump, ".ir").at(0);
  const std::string stem = ir.substr(0, ir.size() - 3);
  EXPECT_THAT(stem, testing::StartsWith(dump + "/apply-"));
  EXPECT_THAT(read_file(ir), testing::HasSubstr("store"));
  EXPECT_THAT(read_file(stem + ".source"), testing::HasSubstr("heddle_apply("));
  EXPECT_THAT(read_file(stem + ".binary"), testing::StartsWith("\177ELF"));
  apply(thrice);
  EXPECT_EQ(files_in(dump).size(), 6);
}

TEST_F(Diagnostics, SourceThatFailsIsDumpedAndItsNameStaysInTheFolder) {
  const ScopedVariable named("HEDDLE_DUMP_DIR", folder.path("dump"));
  const ScopedVariable broken("HEDDLE_CC", script("exit 1"));
  EXPECT_THROW(apply(twice, "../" + std::string(300, 'n')), DeviceError);
  EXPECT_THAT(
      files_in(folder.path("dump")),
      testing::UnorderedElementsAre(testing::EndsWith(".ir"), testing::EndsWith(".source")));
}

TEST_F(Diagnostics, ADumpThatCannotBeWrittenNamesTheSetting) {
  const ScopedVariable named("HEDDLE_DUMP_DIR", folder.write("file", ""));
  EXPECT_THAT([] { apply(twice); }, fails_with<IoError>("HEDDLE_DUMP_DIR: cannot write"));
}

}  // namespace
}  // namespace heddle::test
