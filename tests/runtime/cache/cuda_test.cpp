// Which of a bundle's cubins the cuda driver takes, for GPUs and drivers that are not there.
#include "codegen/cuda.h"
#include "drivers/cuda/compiler.h"
#include "drivers/cuda/nvrtc.h"
#include "runtime/cache/cache_fixture.h"

namespace heddle::test {
namespace {

class CudaBundle : public WithCache {
 protected:
  static drivers::cuda::Compiler compiler(int major, int driver_release) {
    return {codegen::cuda_target(major, 0, 1, 1 << 16, 1 << 20), driver_release};
  }

  std::string image(int major, int driver_release) {
    return compiler(major, driver_release).compile({.name = "empty"}, cache);
  }

  runtime::KernelCache cache;

 private:
  ScopedVariable choice_{"HEDDLE_CUDA_COMPILER", std::nullopt};
  ScopedVariable version_{"HEDDLE_PTX_VERSION", std::nullopt};
  ScopedVariable architecture_{"HEDDLE_CUDA_ARCHITECTURE", std::nullopt};
};

TEST_F(CudaBundle, ACubinServesItsArchitectureAndDriversThatCanLoadIt) {
  if (drivers::nvrtc::release(13).value_or(0) < 13000) GTEST_SKIP() << "NVRTC 13 is absent";
  const std::string cubin = image(9, 13000);
  export_kernel_bundle(bundle);
  clear_kernel_cache();
  const ScopedVariable named("HEDDLE_KERNEL_BUNDLE", bundle);
  EXPECT_EQ(image(9, 13000), cubin);
  EXPECT_EQ(image(9, 14000), cubin);
  EXPECT_EQ(cache.from_bundles(), 2);
  EXPECT_NE(image(8, 13000), cubin);
  EXPECT_NE(image(9, 12080), cubin);
  const ScopedVariable direct("HEDDLE_CUDA_COMPILER", "ptx");
  EXPECT_THAT(image(9, 13000), testing::StartsWith(".version"));
}

TEST_F(CudaBundle, WithoutNvrtcItsCubinsServeAndTheRestIsDirectPtx) {
  if (drivers::nvrtc::release(12)) GTEST_SKIP() << "NVRTC 12 suits every driver";
  const drivers::cuda::Compiler bare = compiler(9, 12080);
  EXPECT_THAT(bare.compile({.name = "other"}, cache), testing::StartsWith(".version"));
  cache.get("NVRTC 12.8", codegen::cuda_source({.name = "empty"}, bare.target()),
            [] { return "a cubin"; }, {"CUDA C++17", "cuda sm_90a cuda-12"});
  EXPECT_EQ(export_kernel_bundle(bundle), 1);
  const ScopedVariable named("HEDDLE_KERNEL_BUNDLE", bundle);
  EXPECT_EQ(image(9, 12080), "a cubin");
  EXPECT_THAT(bare.compile({.name = "other"}, cache), testing::StartsWith(".version"));
}

}  // namespace
}  // namespace heddle::test
