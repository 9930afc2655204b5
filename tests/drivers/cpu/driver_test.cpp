// The cpu device's settings, compiler and memory.
#include <filesystem>

#include <heddle/kernel.h>

#include "base/files.h"
#include "drivers/cpu/toolchains.h"
#include "support/errors.h"

namespace heddle {
namespace {

using namespace kernel;
using test::fails_with;
using test::ScopedVariable;

/// Adds `amount` to each element with a kernel of its own.
void add(const Device& device, const Buffer<float>& x, float amount = 1) {
  const Kernel increase{"increase", [=](InOut<float> values) {
                          const auto i = global_index();
                          if_(i < values.size(), [&] { values[i] += amount; });
                        }};
  increase.launch(device.stream(), {.threads = x.size()}, x);
}

std::vector<float> add_on_a_new_device() {
  const Device device = test::open_cpu("new");
  const auto x = device.upload(std::vector<float>{1, 2});
  add(device, x);
  return x.download();
}

class CpuDriver : public testing::Test {
 protected:
  std::string script(const std::string& name, const std::string& commands) const {
    const std::string path = folder_.write(name, "#!/bin/sh\n" + commands + "\n");
    std::filesystem::permissions(path, std::filesystem::perms::owner_all);
    return path;
  }

  test::TemporaryFolder folder_;
  ScopedVariable cache_{"HEDDLE_CACHE_DIR", folder_.path("cache")};
};

TEST_F(CpuDriver, SaysWhenThereIsNoCompiler) {
  const ScopedVariable ours("HEDDLE_CC", std::nullopt);
  const ScopedVariable usual("CC", std::nullopt);
  const ScopedVariable path("PATH", folder_.path());
  EXPECT_THAT(add_on_a_new_device, fails_with<DeviceError>("no C compiler found (tried cc"));
  const ScopedVariable wrong("HEDDLE_CC", "absent-cc");
  EXPECT_THAT(add_on_a_new_device, fails_with<DeviceError>("HEDDLE_CC is 'absent-cc'"));
}

TEST_F(CpuDriver, QuotesACompilerThatFails) {
  const ScopedVariable broken("HEDDLE_CC", script("cc", "echo note; echo error: no luck; exit 1"));
  EXPECT_THAT(add_on_a_new_device, fails_with<DeviceError>("failed (error: no luck)"));
}

TEST_F(CpuDriver, RunsTheCompilerAgainOnlyWhenItChanges) {
  const std::string commands = "printf x >> \"$0.runs\"; exec cc \"$@\"";
  const std::string path = script("my compiler", commands);
  const ScopedVariable compiler("HEDDLE_CC", path);
  EXPECT_EQ(add_on_a_new_device(), (std::vector<float>{2, 3}));
  EXPECT_EQ(add_on_a_new_device(), (std::vector<float>{2, 3}));
  EXPECT_EQ(read_file(path + ".runs"), "x");
  script("my compiler", commands + " # a newer one");
  EXPECT_EQ(add_on_a_new_device(), (std::vector<float>{2, 3}));
  EXPECT_EQ(read_file(path + ".runs"), "xx");
}

TEST_F(CpuDriver, TakesACompilerWithArguments) {
  const ScopedVariable compiler("HEDDLE_CC", "cc -g0");
  EXPECT_EQ(add_on_a_new_device(), (std::vector<float>{2, 3}));
}

TEST_F(CpuDriver, ChecksItsSettings) {
  const ScopedVariable threads("HEDDLE_NUM_THREADS", "3");
  EXPECT_EQ(test::open_cpu("three").target().processors, 3);
  const ScopedVariable none("HEDDLE_NUM_THREADS", "0");
  EXPECT_THAT(add_on_a_new_device, fails_with("HEDDLE_NUM_THREADS"));
  const ScopedVariable set("HEDDLE_CPU_ISA", "mmx");
  EXPECT_THAT(add_on_a_new_device, fails_with("'mmx' is not one of"));
}

TEST_F(CpuDriver, AdoptsMemoryThatNoVectorIsAlignedIn) {
  const Device device("cpu");
  std::vector<float> values(100, 1.5F);
  add(device, Buffer<float>(device.adopt(DType::f32, &values[1], 98, nullptr)), 2);
  device.synchronize();
  std::vector expected(100, 3.5F);
  expected.front() = expected.back() = 1.5F;
  EXPECT_EQ(values, expected);
}

}  // namespace
}  // namespace heddle
