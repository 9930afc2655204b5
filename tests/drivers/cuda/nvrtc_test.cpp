// Provokes each fault that the log's parser must see, with the real compiler.
#include "drivers/cuda/nvrtc.h"

#include <link.h>

#include <filesystem>

#include "base/settings.h"
#include "support/compile_only.h"
#include "support/errors.h"

namespace heddle::drivers::nvrtc {
namespace {

class Nvrtc : public testing::Test {
 protected:
  void SetUp() override {
    if (!available()) GTEST_SKIP() << "NVRTC is absent";
  }
  static Report report(const std::string& bounds, const std::string& body) {
    const Output output = compile(
        "extern \"C\" __global__ void " + bounds + " k(float* x, int n) {" + body + "}", "sm_90a");
    EXPECT_TRUE(output.cubin.starts_with("\177ELF"));
    return parse_log(output.log);
  }
};

// ctest runs this with a CUDA_PATH that nothing else would search.
TEST_F(Nvrtc, IsTakenFromCudaPath) {
  const std::string library = setting("CUDA_PATH").value_or("") + "/lib64/libnvrtc.so.13";
  if (!std::filesystem::exists(library)) GTEST_SKIP() << "CUDA_PATH has no NVRTC 13";
  std::vector<std::string> loaded;
  const auto note = [](dl_phdr_info* object, std::size_t, void* names) {
    static_cast<std::vector<std::string>*>(names)->emplace_back(object->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(note, &loaded);
  EXPECT_THAT(loaded, testing::Contains(library));
}

TEST_F(Nvrtc, APlainKernelIsClean) {
  for (int run = 0; run < 2; ++run) {
    const Report plain = report("", "x[threadIdx.x] *= n;");
    EXPECT_GT(plain.registers, 0);
    EXPECT_EQ(plain.spill_bytes + plain.stack_frame_bytes, 0);
    EXPECT_FALSE(plain.serialized_wgmma || plain.ignored_setmaxnreg);
  }
}

TEST_F(Nvrtc, SeesAStackFrame) {
  const auto body = "float a[64]; for (int i = 0; i < n; ++i) a[i] = x[i]; x[0] = a[(int)x[1]];";
  EXPECT_EQ(report("", body).stack_frame_bytes, 256);
}

TEST_F(Nvrtc, SeesASpill) {
  const auto body = R"(
    float a[64];
    volatile float* v = x;
    #pragma unroll
    for (int i = 0; i < 64; ++i) a[i] = v[i];
    #pragma unroll
    for (int i = 0; i < 64; ++i) v[i] = a[63 - i];)";
  EXPECT_GT(report("__launch_bounds__(1024, 2)", body).spill_bytes, 0);
}

TEST_F(Nvrtc, SeesASerializedWgmma) {
  const std::string multiply = R"(
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 "
                 "{%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
                 : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "l"((long long)n));)";
  const auto with = [&](const std::string& between) {
    return report("", R"(float a = x[0], b = x[1], c = x[2], d = x[3];
                         asm volatile("wgmma.fence.sync.aligned;");)" +
                          multiply + between + multiply +
                          R"(asm volatile("wgmma.commit_group.sync.aligned;");
                         asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
                         x[0] = a + b + c + d;)");
  };
  EXPECT_FALSE(with("").serialized_wgmma);
  EXPECT_TRUE(with("a *= 3;").serialized_wgmma);
}

TEST_F(Nvrtc, SeesAnIgnoredSetmaxnreg) {
  const auto body = R"(asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); x[0] = n;)";
  EXPECT_TRUE(report("", body).ignored_setmaxnreg);
  EXPECT_FALSE(report("__launch_bounds__(384, 1)", body).ignored_setmaxnreg);
}

TEST_F(Nvrtc, AnErrorIsOneLine) {
  EXPECT_THAT([] { report("", "missing();"); },
              testing::ThrowsMessage<DeviceError>(testing::AllOf(
                  testing::HasSubstr("missing"), testing::Not(testing::HasSubstr("\n")))));
}

TEST_F(Nvrtc, ServesTheCompileOnlyDevice) {
  const Device device = test::compile_only_device().value();
  EXPECT_EQ(device.target().architecture, "sm_90a");
  runtime::launch(device.stream(), runtime::compile(device, {.name = "empty"}), {1, 1, 1}, 0, {});
  EXPECT_EQ(device.kernel_stats().compiled + device.kernel_stats().from_disk, 1);
  EXPECT_THAT(device.upload(std::vector{1.0F}).download(), testing::ElementsAre(0));
}

}  // namespace
}  // namespace heddle::drivers::nvrtc
