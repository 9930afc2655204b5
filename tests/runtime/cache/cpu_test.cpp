// The cache and bundles with a real compiler.
#include <csignal>
#include <future>
#include <list>

#include "drivers/cpu/instructions.h"
#include "runtime/cache/cpu_fixture.h"
#include "runtime/cache/entry.h"
#include "runtime/cache/small_disk.h"

namespace heddle::test {
namespace {

using CpuCache = WithCpuCache;

TEST_F(CpuCache, AnEditedHelperRunsDespiteAWarmCache) {
  // The kernel's name, lambda, source line and arguments are the same each time.
  KernelStats stats;
  EXPECT_EQ(apply(twice), 14);
  EXPECT_EQ(apply(twice, "apply", &stats), 14);
  EXPECT_EQ(stats.from_disk, 1);
  EXPECT_EQ(apply(thrice, "apply", &stats), 21);
  EXPECT_EQ(stats.compiled, 1);
  EXPECT_EQ(apply(twice, "apply", &stats), 14);
  EXPECT_EQ(stats.compiled, 0);
}

TEST_F(CpuCache, TheCompilerItsOptionsAndTheProcessorAreInTheKey) {
  const ScopedVariable usual("HEDDLE_CC", "cc");
  const ScopedVariable native("HEDDLE_CPU_ISA", std::nullopt);
  apply(twice);
  const std::pair<const char*, std::string> changes[] = {{"HEDDLE_CC", script("exec cc \"$@\"")},
                                                         {"HEDDLE_CC", "cc -g"},
#ifdef __x86_64__
                                                         {"HEDDLE_CPU_ISA", "portable"}
#endif
  };
  for (const auto& [name, value] : changes) {
    const ScopedVariable changed(name, value);
    KernelStats stats;
    EXPECT_EQ(apply(twice, "apply", &stats), 14);
    EXPECT_EQ(stats.compiled, 1) << value;
  }
}

TEST_F(CpuCache, CompilersRunSideBySideOnOneDevice) {
  // Each waits for the other to start, and gives up only so that a deadlock is a failure.
  const ScopedVariable compiler("HEDDLE_CC", script(R"sh(printf x >> "$0.runs"
    for i in $(seq 6000); do [ "$(cat "$0.runs")" = xx ] && exec cc "$@"; sleep 0.01; done; exit 1)sh"));
  const Device device = open_cpu("cpu");
  const auto set = [&](int value) {
    const Stream stream(device);
    const auto values = device.upload(std::vector<int>{0});
    const kernel::Kernel write{"write", {.block = 1}, [=](kernel::InOut<int> x) { x[0] = value; }};
    write.launch(stream, {.threads = 1}, values);
    return values.download()[0];
  };
  auto other = std::async(std::launch::async, set, 1);
  EXPECT_EQ(set(2), 2);
  EXPECT_EQ(other.get(), 1);
}

TEST_F(CpuCache, WhatCannotBeLoadedIsNotKept) {
  const ScopedVariable compiler("HEDDLE_CC", script(R"sh([ -e "$0.mended" ] && exec cc "$@"
    while [ "$1" != -o ]; do shift; done; echo nonsense > "$2")sh"));
  EXPECT_THAT([] { apply(twice); }, fails_with<DeviceError>("HEDDLE_CC"));
  folder.write("compiler.mended", "");
  EXPECT_EQ(apply(twice), 14);
}

TEST_F(CpuCache, ASignalThatKillsTheCompilerIsNamed) {
  const ScopedVariable compiler("HEDDLE_CC", script("kill -KILL $$"));
  EXPECT_THAT([] { apply(twice); }, fails_with<DeviceError>("was killed by signal 9"));
}

TEST_F(CpuCache, TheFoldersOfKilledCompilationsAreSweptAndNoOthers) {
  const std::string temporary = folder.path("tmp");
  fs::create_directory(temporary);
  const ScopedVariable chosen("TMPDIR", temporary);
  const auto leave_one = [&] {
    const ScopedVariable compiler("HEDDLE_CC", script("kill -KILL $PPID"));
    EXPECT_EQ(WTERMSIG(status_of(start_process([] { apply(twice); }))), SIGKILL);
  };
  leave_one();
  const std::string stale = files_in(temporary).at(0);
  const std::string prefix = stale.substr(0, stale.size() - 6);
  const std::string notes = folder.write("mine/notes", "");
  fs::create_directory_symlink(folder.path("mine"), prefix + "linked");
  fs::create_directory(temporary + "/heddle-master");
  if (geteuid() == 0) {
    fs::create_directory(prefix + "theirs");
    ASSERT_EQ(chown((prefix + "theirs").c_str(), 65534, 65534), 0);
  }
  leave_one();
  std::vector<std::string> kept = files_in(temporary);
  for (const std::string& path : kept) {
    const bool is_recent = path != stale && fs::exists(path + "/kernel.c");
    if (!is_recent) fs::last_write_time(path, fs::last_write_time(path) - std::chrono::days(2));
  }
  std::erase(kept, stale);
  EXPECT_EQ(apply(twice), 14);
  EXPECT_THAT(files_in(temporary), testing::UnorderedElementsAreArray(kept));
  EXPECT_TRUE(fs::exists(notes));
}

TEST_F(CpuCache, AFullDiskUnderTheCacheAndTheCompilerCostsNothingElse) {
  on_a_small_disk(folder.path("cache"), [&] {
    const ScopedVariable temporary("TMPDIR", folder.path("cache"));
    // With no room for the source, and with none for what the compiler makes of it.
    for (const std::size_t room : {0, 12 << 10}) {
      fill_disk(folder.path("cache/filler"), room);
      EXPECT_EQ(apply(twice), 14);
    }
  });
}

class CpuBundle : public WithCpuCache {
 protected:
  /// Exports what has run, and leaves the machine with that bundle, no cache and no C compiler.
  void ship() {
    export_kernel_bundle(bundle);
    fs::remove_all(folder.path("cache"));
    settings_.emplace_back("HEDDLE_KERNEL_BUNDLE", bundle);
    settings_.emplace_back("PATH", folder.path("absent"));
    for (const char* name : {"HEDDLE_CC", "CC"}) settings_.emplace_back(name, std::nullopt);
  }

 private:
  std::list<ScopedVariable> settings_;
};

TEST_F(CpuBundle, RunsWithNoCompilerAndWritesNothing) {
  apply(twice);
  ship();
  KernelStats stats;
  EXPECT_EQ(apply(twice, "apply", &stats), 14);
  EXPECT_EQ(stats.compiled, 0);
  EXPECT_EQ(stats.from_disk, 1);
  EXPECT_FALSE(fs::exists(folder.path("cache")));
  EXPECT_THAT([] { apply(thrice); }, fails_with<DeviceError>("'apply': it is not in the bundle"));
}

TEST_F(CpuBundle, WhatItLacksIsCompiled) {
  apply(twice);
  export_kernel_bundle(bundle);
  const ScopedVariable named("HEDDLE_KERNEL_BUNDLE", bundle);
  EXPECT_EQ(apply(thrice), 21);
}

TEST_F(CpuBundle, CodeForAnotherProcessorIsRefused) {
  const ScopedVariable dump("HEDDLE_DUMP_DIR", folder.path("dump"));
  apply(twice);
  clear_kernel_cache();
  const std::string needs = drivers::cpu::machine_instructions() + " avx1024";
  runtime::KernelCache().get("cc", read_file(files_in(folder.path("dump"), ".source").at(0)),
                             [] { return "illegal instructions"; },
                             {drivers::cpu::Compiler::dialect(), needs});
  ship();
  EXPECT_THAT([] { apply(twice); }, fails_with<DeviceError>("this machine lacks (avx1024)"));
}

TEST_F(CpuBundle, ANamedInstructionSetNeedsNothingOfThisMachineAlone) {
  const ScopedVariable compiler("HEDDLE_CC", "cc");
  for (const codegen::InstructionSet set : codegen::kInstructionSets) {
    const Target standard = codegen::cpu_target(set);
    const ScopedVariable named("HEDDLE_CPU_ISA", standard.architecture);
    try {
      EXPECT_EQ(open_cpu("cpu").target().l2_bytes, standard.l2_bytes);
    } catch (const ValueError&) {
      continue;  // This processor lacks it.
    }
    clear_kernel_cache();
    apply(twice);
    export_kernel_bundle(bundle);
    const std::string needs = drivers::cpu::standard_instructions(set);
    EXPECT_THAT(read_file(bundle), testing::HasSubstr(" apply " + needs + "\n"));
    EXPECT_EQ(runtime::cache::unmet_needs(needs, drivers::cpu::machine_instructions()), "");
  }
}

}  // namespace
}  // namespace heddle::test
