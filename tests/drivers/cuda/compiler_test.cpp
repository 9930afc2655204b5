// The choice of a compiler and a PTX version, for GPUs and drivers that are not there.
#include "drivers/cuda/compiler.h"

#include "drivers/cuda/kernel.h"
#include "ir/emitter.h"
#include "support/compile_only.h"
#include "support/errors.h"

namespace heddle::drivers::cuda {
namespace {

using test::fails_with;
using testing::HasSubstr;
using testing::StartsWith;

Target gpu(int capability) {
  return codegen::cuda_target(capability / 10, capability % 10, 1, 1 << 16, 1 << 20);
}

Compiler choose(const std::string& compiler, const std::string& version, int capability,
                int driver_release, const std::string& architecture = "") {
  const test::ScopedVariable first("HEDDLE_CUDA_COMPILER", compiler);
  const test::ScopedVariable second("HEDDLE_PTX_VERSION", version);
  const test::ScopedVariable third("HEDDLE_CUDA_ARCHITECTURE", architecture);
  return {gpu(capability), driver_release};
}

std::string image_from(const Compiler& compiler) {
  runtime::KernelCache cache;
  return compiler.compile({.name = "empty"}, cache);
}

TEST(CudaCompiler, IsNvrtcWhereThatIsFound) {
  if (!nvrtc::available()) GTEST_SKIP() << "NVRTC is absent";
  for (const char* setting : {"", "nvrtc"}) {
    const Compiler compiler = choose(setting, "", 90, 13000);
    EXPECT_THAT(compiler.name(), StartsWith("NVRTC 1"));
    EXPECT_THAT(image_from(compiler), StartsWith("\177ELF"));
  }
}

TEST(CudaCompiler, IsDirectPtxWhereNoNvrtcSuitsTheDriver) {
  if (nvrtc::release(12)) GTEST_SKIP() << "NVRTC 12 suits every driver";
  EXPECT_EQ(choose("", "", 90, 12040).name(), "direct PTX 8.4");
  EXPECT_THAT([] { choose("nvrtc", "", 90, 12040); },
              fails_with<UnsupportedError>("no NVRTC was found (tried libnvrtc.so.12)"));
  // With no setting to blame, it is one more GPU that cannot be used.
  EXPECT_THAT([] { choose("", "", 70, 12040); }, fails_with<DeviceError>("sm_75 or later"));
}

TEST(CudaCompiler, TakesTheNewestPtxThatTheDriverReads) {
  EXPECT_THAT(image_from(choose("ptx", "", 75, 12000)),
              StartsWith(".version 8.0\n.target sm_75\n"));
  EXPECT_THAT(image_from(choose("ptx", "", 90, 12060)),
              StartsWith(".version 8.5\n.target sm_90a\n"));
  EXPECT_THAT(image_from(choose("ptx", "", 120, 12080)),
              StartsWith(".version 8.7\n.target sm_120\n"));
}

TEST(CudaCompiler, ServesAGpuAndADriverThatAreNewerThanItself) {
  const Compiler compiler = choose("", "", 250, 25000);
  EXPECT_THAT(image_from(compiler), StartsWith(".version 9.0\n.target sm_121\n"));
  EXPECT_FALSE(compiler.target().has(Feature::warpgroup_matrix));
  EXPECT_THROW(choose("nvrtc", "", 250, 25000), UnsupportedError);
}

TEST(CudaCompiler, AVersionChoosesDirectPtxAndHidesWhatItLacks) {
  EXPECT_EQ(choose("", "8.1", 90, 13000).name(), "direct PTX 8.1");
  EXPECT_EQ(choose("", "8.1", 90, 13000).target(), gpu(90));
  const Target oldest = choose("ptx", "8.0", 90, 13000).target();
  EXPECT_FALSE(oldest.has(Feature::clusters));
  EXPECT_TRUE(oldest.has(Feature::warpgroup_matrix));
}

TEST(CudaCompiler, AnArchitectureMakesTheGpuAnOlderOne) {
  const Compiler turing = choose("", "", 90, 13000, "sm_75");
  EXPECT_EQ(turing.target(), gpu(75));
  EXPECT_THAT(image_from(turing), StartsWith(".version 9.0\n.target sm_75\n"));
  EXPECT_THAT(image_from(choose("", "7.4", 90, 13000, "sm_80")),
              StartsWith(".version 7.4\n.target sm_80\n"));
  EXPECT_EQ(choose("", "", 90, 13000, "sm_90a").target(), gpu(90));
  EXPECT_EQ(choose("", "", 90, 13000, "sm_90").target().features, gpu(120).features);
}

TEST(CudaCompiler, RefusesAnArchitectureThatTheGpuCannotRun) {
  EXPECT_THAT([] { choose("", "", 80, 13000, "sm_89"); },
              fails_with<UnsupportedError>("it is sm_89, which this sm_80 cannot run"));
  EXPECT_THAT([] { choose("", "", 120, 13000, "sm_90a"); },
              fails_with<UnsupportedError>("it is sm_90a, which this sm_120 cannot run"));
  EXPECT_THAT([] { choose("nvrtc", "", 90, 13000, "sm_80"); },
              fails_with<UnsupportedError>("ARCHITECTURE: it applies to direct PTX"));
  EXPECT_THAT([] { choose("", "", 90, 13000, "80"); },
              fails_with<ValueError>("'80' is not one of sm_75, sm_80, "));
}

TEST(CudaCompiler, RefusesAMalformedSetting) {
  EXPECT_THAT([] { choose("nvcc\n", "", 90, 13000); },
              fails_with<ValueError>("HEDDLE_CUDA_COMPILER: 'nvcc?' is not one of nvrtc, ptx"));
  for (const std::string version : {"8", "84", "8.9", "8.4x", "-1.0", "99.0"}) {
    EXPECT_THAT(
        [&] { choose("ptx", version, 90, 13000); },
        fails_with<ValueError>("HEDDLE_PTX_VERSION: '" + version + "' is not one of 7.4, "));
  }
}

TEST(CudaCompiler, RefusesAnImpossibleChoice) {
  EXPECT_THAT([] { choose("ptx", "7.8", 90, 13000); },
              fails_with<UnsupportedError>("it is 7.8, but sm_90a needs PTX 8.0 or later"));
  EXPECT_THAT([] { choose("ptx", "9.0", 90, 12040); },
              fails_with<UnsupportedError>("this driver (CUDA 12.4) reads up to 8.4"));
  EXPECT_THAT([] { choose("ptx", "", 120, 12040); },
              fails_with<UnsupportedError>("reads up to 8.4; update the driver"));
  EXPECT_THAT([] { choose("ptx", "", 61, 12040); },
              fails_with<UnsupportedError>("needs sm_75 or later, not sm_61"));
  EXPECT_THAT([] { choose("nvrtc", "8.4", 90, 13000); },
              fails_with<UnsupportedError>("applies to direct PTX"));
}

TEST(CudaCompiler, ARefusedModuleCarriesTheDriversLogOnOneLine) {
  ContextHandle context = nullptr;
  try {
    int device = 0;
    check(api().get_device(&device, 0), "find the device");
    check(api().retain_context(&context, device), "open the device");
  } catch (const DeviceError& error) {
    GTEST_SKIP() << error.what();
  }
  const ScopedContext scope(context);
  const ir::Kernel kernel{.name = "broken"};
  std::string source = codegen::ptx_source(kernel, gpu(75));
  source.insert(source.find("ret;"), "bra nowhere;");
  EXPECT_THAT([&] { const LoadedKernel loaded(context, kernel, source, gpu(75)); },
              testing::ThrowsMessage<DeviceError>(AllOf(
                  HasSubstr("cannot load broken"), HasSubstr("nowhere"), Not(HasSubstr("\n")))));
}

TEST(PtxVersions, EachArchitectureAssemblesAtItsLowest) {
  const auto& ptxas = test::Ptxas::find();
  if (!ptxas) GTEST_SKIP() << "ptxas is absent";
  for (const int capability : {75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121}) {
    const Target target = gpu(capability);
    EXPECT_THAT(
        ptxas->assemble(codegen::ptx_source({.name = "empty"}, target), target.architecture),
        HasSubstr("heddle_empty"));
  }
}

TEST(PtxVersions, AKernelCanNeedMoreThanItsArchitecture) {
  ir::Kernel kernel{.name = "send", .cluster = 2};
  ir::Emitter out(kernel, kernel.body);
  const ir::ValueId zero = out.i32(0);
  const ir::ValueId memory = out.scratch(DType::i32, 1);
  out.effect(ir::Op::cluster_send, {memory, zero, zero, out.scratch(DType::u64, 1), zero, zero});
  EXPECT_THAT(codegen::ptx_source(kernel, gpu(90)), StartsWith(".version 8.1\n"));
  const auto too_old = [&] { codegen::ptx_source(kernel, gpu(90), {{8, 0}}); };
  EXPECT_THAT(too_old, fails_with<UnsupportedError>("needs PTX 8.1 or later on sm_90a, not 8.0"));
}

}  // namespace
}  // namespace heddle::drivers::cuda
