#include "drivers/cuda/compiler.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "base/settings.h"
#include "codegen/cuda.h"
#include "drivers/cuda/nvrtc.h"

namespace heddle::drivers::cuda {
namespace {

using codegen::PtxVersion;

constexpr const char* kCompilerSetting = "HEDDLE_CUDA_COMPILER";
constexpr const char* kVersionSetting = "HEDDLE_PTX_VERSION";
constexpr const char* kArchitectureSetting = "HEDDLE_CUDA_ARCHITECTURE";
constexpr const char* kCudaDialect = "CUDA C++17";

std::string release_name(int release) {
  return fmt::format("{}.{}", release / 1000, release % 1000 / 10);
}

/// A setting's text, cut and cleaned to fit a message of one line.
std::string shown(const std::string& text) {
  std::string line = text.substr(0, 40);
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' '; }, '?');
  return line;
}

std::optional<PtxVersion> wanted_version() {
  const auto text = setting(kVersionSetting);
  if (!text) return std::nullopt;
  const auto version = codegen::parse_ptx_version(*text);
  HEDDLE_REQUIRE(version, "{}: '{}' is not one of {}", kVersionSetting, shown(*text),
                 codegen::known_ptx_versions());
  return version;
}

/// The GPU with the instructions of an architecture whose PTX its driver carries forward.
std::optional<Target> wanted_architecture(const Target& gpu) {
  const auto text = setting(kArchitectureSetting);
  if (!text) return std::nullopt;
  if (*text == gpu.architecture) return gpu;
  const std::vector<int> known = codegen::ptx_capabilities();
  const auto found = std::ranges::find(known, *text, [](int n) { return fmt::format("sm_{}", n); });
  HEDDLE_REQUIRE(found != known.end() || *text == "sm_90a", "{}: '{}' is not one of sm_{}, sm_90a",
                 kArchitectureSetting, shown(*text), fmt::join(known, ", sm_"));
  if (found == known.end() || *found > codegen::ptx_capability(gpu)) {
    fail<UnsupportedError>(
        "{}: it is {}, which this {} cannot run; choose an older one, or unset it",
        kArchitectureSetting, *text, gpu.architecture);
  }
  Target older = codegen::cuda_target(*found / 10, *found % 10, gpu.processors, gpu.shared_bytes,
                                      gpu.l2_bytes);
  older.architecture = *text;
  older.set(Feature::warpgroup_matrix, false);
  return older;
}

}  // namespace

Compiler::Compiler(const Target& gpu, int driver_release)
    : target_(gpu), driver_release_(driver_release) {
  const std::string choice = setting(kCompilerSetting).value_or("");
  HEDDLE_REQUIRE(choice.empty() || choice == "nvrtc" || choice == "ptx",
                 "{}: '{}' is not one of nvrtc, ptx", kCompilerSetting, shown(choice));
  const std::optional<PtxVersion> version = wanted_version();
  const std::optional<Target> architecture = wanted_architecture(gpu);
  if (choice == "nvrtc") {
    if (version || architecture) {
      fail<UnsupportedError>("{}: it applies to direct PTX, but {} is nvrtc; unset one of them",
                             version ? kVersionSetting : kArchitectureSetting, kCompilerSetting);
    }
    if (const auto problem = try_nvrtc()) {
      fail<UnsupportedError>(
          "{}: it is nvrtc, but {}; set CUDA_PATH to a toolkit that suits, or choose ptx",
          kCompilerSetting, *problem);
    }
  } else if (choice == "ptx" || version || architecture) {
    target_ = architecture.value_or(gpu);
    takes_cubins_ = false;
    use_ptx(version);
  } else if (try_nvrtc()) {
    try {
      use_ptx(std::nullopt);
    } catch (const UnsupportedError& error) {
      throw DeviceError(error.what());
    }
  }
}

std::optional<std::string> Compiler::try_nvrtc() {
  // A driver cannot load what a compiler of a later major version made.
  const int newest_major = driver_release_ / 1000;
  const std::optional<int> release = nvrtc::release(newest_major);
  if (!release) {
    return fmt::format("no NVRTC was found (tried {}libnvrtc.so.12)",
                       newest_major >= nvrtc::kNewestMajor ? "libnvrtc.so.13 and " : "");
  }
  const std::string name = "NVRTC " + release_name(*release);
  if (!nvrtc::knows(target_.architecture, newest_major))
    return fmt::format("{} does not know {}", name, target_.architecture);
  name_ = name;
  toolchain_ = nvrtc::toolchain(target_.architecture, newest_major);
  cubin_needs_ = fmt::format("cuda {} cuda-{}", target_.architecture, *release / 1000);
  target_ = codegen::restrict_to(codegen::newest_ptx_version(*release), target_);
  return std::nullopt;
}

void Compiler::use_ptx(std::optional<PtxVersion> wanted) {
  const PtxVersion lowest = codegen::lowest_ptx_version(target_);
  const PtxVersion newest = codegen::newest_ptx_version(driver_release_);
  const std::string limits = fmt::format(
      "{} needs PTX {} or later, and this driver (CUDA {}) reads up to {}", target_.architecture,
      to_string(lowest), release_name(driver_release_), to_string(newest));
  if (newest < lowest) fail<UnsupportedError>("cuda: {}; update the driver", limits);
  const PtxVersion version = wanted.value_or(newest);
  if (version < lowest || version > newest) {
    fail<UnsupportedError>("{}: it is {}, but {}; choose from those, or unset it", kVersionSetting,
                           to_string(version), limits);
  }
  ptx_version_ = version;
  name_ = "direct PTX " + to_string(version);
  toolchain_ = fmt::format("driver {} for {}", driver_release_, target_.architecture);
  target_ = codegen::restrict_to(version, target_);
}

std::string Compiler::offers() const {
  // A driver loads what a compiler of its own major version made, or of an earlier one.
  std::string words = "cuda " + target_.architecture;
  for (int major = 12; major <= driver_release_ / 1000; ++major)
    words += fmt::format(" cuda-{}", major);
  return words;
}

std::string Compiler::compile(const ir::Kernel& kernel, runtime::KernelCache& cache) const {
  // A bundle's cubins serve where NVRTC is absent too.
  const bool wants_source = !ptx_version_ || (takes_cubins_ && runtime::KernelCache::has_bundles());
  const std::string source = wants_source ? codegen::cuda_source(kernel, target_) : "";
  if (wants_source) {
    auto bundled = cache.find_bundled(kCudaDialect, source, offers());
    if (bundled.binary) return std::move(*bundled.binary);
  }
  if (ptx_version_) {
    // The driver assembles this as it loads, and keeps the machine code in a cache of its own. It
    // gives out a cubin only through cuLink, whose code is relocatable and ignores setmaxnreg.
    const std::string ptx = codegen::ptx_source(kernel, target_, ptx_version_);
    return cache.get(toolchain_, ptx, [&] { return std::string(ptx); });
  }
  const auto build = [&] {
    return nvrtc::compile(source, target_.architecture, driver_release_ / 1000).cubin;
  };
  return cache.get(toolchain_, source, build, {.dialect = kCudaDialect, .needs = cubin_needs_});
}

}  // namespace heddle::drivers::cuda
