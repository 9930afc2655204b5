// A GPU that is not there: whatever is launched on it is compiled, judged, and not run.
//
//   const auto device = heddle::test::compile_only_device();
//   if (!device) GTEST_SKIP() << "NVRTC is absent";
//
// `compile_only_names()` lists one for each compiler and architecture.
#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <heddle/kernel/launch.h>

#include "codegen/cuda.h"
#include "codegen/ptx.h"
#include "drivers/cuda/nvrtc.h"
#include "runtime/kernel_cache.h"
#include "runtime/program.h"
#include "support/hiprtc.h"
#include "support/ptxas.h"

namespace heddle::test {

enum class CudaCompiler : std::uint8_t { nvrtc, ptx };

/// Memory is only address ranges, commands do nothing and reads give zeros. Compiling fails the
/// running test on a spill, a stack frame, a serialised wgmma or an ignored setmaxnreg.
class CompileOnlyDriver : public runtime::Driver {
 public:
  explicit CompileOnlyDriver(Target target, CudaCompiler compiler = CudaCompiler::nvrtc)
      : target_(std::move(target)), compiler_(compiler) {}

  /// What a read of one i64 gives, for code that launches nothing for a count of 0.
  static inline std::int64_t count = 0;

  const Target& target() const override { return target_; }
  std::string description() const override { return "a compiler for " + target_.architecture; }

  std::unique_ptr<runtime::DriverMemory> allocate(std::int64_t bytes) override {
    return std::make_unique<Addresses>(next_address_.fetch_add((bytes + 255) / 256 * 256));
  }

  std::unique_ptr<runtime::DriverKernel> compile(const ir::Kernel& kernel,
                                                 runtime::KernelCache& cache) override {
    if (target_.backend == "hip") {
      expect_compiles_for_amd(kernel, target_, cache);
      return std::make_unique<runtime::DriverKernel>();
    }
    const std::string log = compile_for_log(kernel, cache);
    const auto report = drivers::nvrtc::parse_log(log);
    SCOPED_TRACE(kernel.name + " for " + target_.architecture + ":\n" + log);
    EXPECT_GT(report.registers, 0) << "the log was not understood";
    EXPECT_EQ(report.spill_bytes, 0);
    // CUDA's exact sine and cosine keep a small array for reducing huge arguments.
    const bool has_waves =
        ir::contains(kernel.body, ir::Op::sin) || ir::contains(kernel.body, ir::Op::cos);
    if (kernel.local.empty() && !(has_waves && compiler_ == CudaCompiler::nvrtc)) {
      EXPECT_EQ(report.stack_frame_bytes, 0);
    }
    EXPECT_FALSE(report.serialized_wgmma);
    EXPECT_FALSE(report.ignored_setmaxnreg);
    return std::make_unique<runtime::DriverKernel>();
  }

  std::unique_ptr<runtime::DriverStream> create_stream(int) override {
    return std::make_unique<runtime::DriverStream>();
  }
  void submit(runtime::DriverStream&, const runtime::Command&) override {}
  void write(runtime::DriverStream&, runtime::Range, const void*) override {}
  void read(runtime::DriverStream&, void* destination, runtime::Range source) override {
    std::memset(destination, 0, source.bytes);
    if (source.bytes == sizeof(count)) std::memcpy(destination, &count, sizeof(count));
  }
  void synchronize(runtime::DriverStream&) override {}

  std::unique_ptr<runtime::DriverEvent> record(runtime::DriverStream&) override {
    return std::make_unique<runtime::DriverEvent>();
  }
  void wait(runtime::DriverStream&, runtime::DriverEvent&) override {}
  bool done(runtime::DriverEvent&) override { return true; }
  void synchronize(runtime::DriverEvent&) override {}
  double seconds_between(runtime::DriverEvent&, runtime::DriverEvent&) override { return 0; }

 private:
  struct Addresses : runtime::DriverMemory {
    explicit Addresses(std::uintptr_t start) : start(start) {}
    void* address() const override { return reinterpret_cast<void*>(start); }
    std::uintptr_t start;
  };

  std::string compile_for_log(const ir::Kernel& kernel, runtime::KernelCache& cache) const {
    if (compiler_ == CudaCompiler::ptx) {
      const std::string source = codegen::ptx_source(kernel, target_);
      return cache.get("log of " + Ptxas::find()->version(), source,
                       [&] { return Ptxas::find()->assemble(source, target_.architecture); });
    }
    namespace nvrtc = drivers::nvrtc;
    const std::string source = codegen::cuda_source(kernel, target_);
    return cache.get("log of " + nvrtc::toolchain(target_.architecture), source,
                     [&] { return nvrtc::compile(source, target_.architecture).log; });
  }

  Target target_;
  CudaCompiler compiler_;
  std::atomic<std::uintptr_t> next_address_ = 1 << 20;
};

inline Device open_compile_only(const std::string& name, const Target& target,
                                CudaCompiler compiler = {}, const std::string& disabled = "") {
  static std::map<std::string, Device> opened;
  if (!opened.contains(name)) {
    opened.emplace(name,
                   runtime::open_device(name, std::make_unique<CompileOnlyDriver>(target, compiler),
                                        disabled));
  }
  return opened.at(name);
}

/// A device of compute capability `major.minor`, with an H100's sizes (less shared memory on other
/// GPUs) and without the `disabled` features. Nothing where the compiler is absent: NVRTC, or ptxas
/// for direct PTX.
inline std::optional<Device> compile_only_device(int major = 9, int minor = 0,
                                                 const std::string& disabled = "",
                                                 CudaCompiler compiler = CudaCompiler::nvrtc) {
  const bool direct = compiler == CudaCompiler::ptx;
  if (direct ? !Ptxas::find() : !drivers::nvrtc::available()) return std::nullopt;
  const int shared_bytes = major == 9 ? 232448 : major == 7 ? 65536 : 101376;
  const Target target = codegen::cuda_target(major, minor, 132, shared_bytes, 50 << 20);
  const std::string name = "compile-only " + target.architecture + (direct ? " ptx" : "") +
                           (disabled.empty() ? "" : " without " + disabled);
  return open_compile_only(name, target, compiler, disabled);
}

/// "sm_75_nvrtc", "sm_75_ptx" and so on, for both compilers and each architecture that is tested,
/// and then "gfx90a" and AMD's others.
inline std::vector<std::string> compile_only_names() {
  std::vector<std::string> names;
  for (const std::string architecture : {"sm_75", "sm_80", "sm_89", "sm_90a", "sm_120"})
    names.insert(names.end(), {architecture + "_nvrtc", architecture + "_ptx"});
  names.insert(names.end(), kAmdArchitectures.begin(), kAmdArchitectures.end());
  return names;
}

/// The device of one of those names.
inline std::optional<Device> compile_only_device(const std::string& name) {
  if (name.starts_with("gfx")) {
    if (!has_hiprtc()) return std::nullopt;
    return open_compile_only("compile-only " + name, kernel::named_target(name));
  }
  const int capability = std::stoi(name.substr(3));
  return compile_only_device(capability / 10, capability % 10, "",
                             name.ends_with("_ptx") ? CudaCompiler::ptx : CudaCompiler::nvrtc);
}

}  // namespace heddle::test

/// Instantiates a suite with the names of the two compilers' H100s.
#define HEDDLE_WITH_EACH_CUDA_COMPILER(suite)                                      \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("sm_90a_nvrtc", "sm_90a_ptx"), \
                           [](const auto& info) { return info.param; })

#define HEDDLE_FOR_EACH_AMD_GPU(suite)                                                       \
  INSTANTIATE_TEST_SUITE_P(Amd, suite, testing::ValuesIn(::heddle::test::kAmdArchitectures), \
                           [](const auto& info) { return info.param; })
