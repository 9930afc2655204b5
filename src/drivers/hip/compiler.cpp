#include "drivers/hip/compiler.h"

#include <array>
#include <filesystem>
#include <memory>
#include <sstream>
#include <vector>

#include "drivers/hip/library.h"

namespace heddle::drivers::hip {
namespace {

/// Buffers of different types may overlap, and Heddle's formulas need the last two.
constexpr std::array kOptions{"--hiprtc-no-builtin-header",
                              "-std=c++17",
                              "-O3",
                              "-fno-strict-aliasing",
                              "-fno-gpu-flush-denormals-to-zero",
                              "-fhip-fp32-correctly-rounded-divide-sqrt"};

std::string first_error(const std::string& log) {
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    // What comes before is the name of a temporary file.
    if (const auto start = line.find("error: "); start != std::string::npos)
      return line.substr(start);
  }
  return "it gave no reason";
}

}  // namespace

Compiler::Compiler(const std::string& library, std::string architecture)
    : architecture_(std::move(architecture)) {
  void* loaded = dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (loaded == nullptr) fail<DeviceError>("hip: cannot load ROCm's compiler: {}", dlerror());
#define HEDDLE_RESOLVE(name, theirs, ...) \
  hiprtc_.name = reinterpret_cast<decltype(hiprtc_.name)>(find_symbol(loaded, library, #theirs));
  HEDDLE_HIPRTC_FUNCTIONS(HEDDLE_RESOLVE)
#undef HEDDLE_RESOLVE
  // hiprtcVersion does not follow ROCm's releases, but the file behind the links is named for one.
  Dl_info found{};
  std::error_code ignored;
  const auto file = std::filesystem::canonical(
      dladdr(reinterpret_cast<void*>(hiprtc_.compile), &found) != 0 ? found.dli_fname : library,
      ignored);
  toolchain_ = fmt::format("{} ({} bytes) {} {}", file.filename().string(),
                           std::filesystem::file_size(file, ignored), architecture_,
                           fmt::join(kOptions, " "));
}

std::string Compiler::compile(const std::string& source) const {
  const auto require = [](int result) {
    if (result != 0) fail<DeviceError>("hip: hiprtc failed with error {}", result);
  };
  ProgramHandle program = nullptr;
  require(hiprtc_.create(&program, source.c_str(), "kernel.hip", 0, nullptr, nullptr));
  const std::unique_ptr<ProgramHandle, int (*)(ProgramHandle*)> owner(&program, hiprtc_.destroy);
  const std::string target = "--offload-arch=" + architecture_;
  std::vector<const char*> options(kOptions.begin(), kOptions.end());
  options.push_back(target.c_str());
  const bool compiled =
      hiprtc_.compile(program, static_cast<int>(options.size()), options.data()) == 0;

  std::size_t size = 0;
  require((compiled ? hiprtc_.code_size : hiprtc_.log_size)(program, &size));
  std::string output(size, '\0');
  if (size > 0) require((compiled ? hiprtc_.code : hiprtc_.log)(program, output.data()));
  if (compiled) return output;
  fail<DeviceError>("hip: hiprtc could not compile for {}: {} (HEDDLE_DUMP_DIR keeps the source)",
                    architecture_, first_error(output));
}

}  // namespace heddle::drivers::hip
