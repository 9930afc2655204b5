#include "runtime/cache/compilation.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>

#include "base/fail.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/settings.h"
#include "runtime/cache/entry.h"
#include "runtime/device_state.h"

namespace heddle::runtime::cache {
namespace {

constexpr const char* kDumpSetting = "HEDDLE_DUMP_DIR";

thread_local std::int64_t compilation_failures = 0;

/// Dumps the IR, and returns the name that the kernel's other files share.
std::string dump_ir(const DeviceState& device, const ir::Kernel& kernel) {
  if (!setting(kDumpSetting)) return {};
  const std::string text = ir::to_string(kernel);
  const std::string name =
      plain_name(kernel.name) + '-' + content_hash(device.description + text).substr(0, 12);
  dump(name + ".ir", text);
  return name;
}

const char* origin_of(const KernelCache& cache) {
  if (cache.from_bundles() > 0) return "read from a bundle";
  return cache.from_disk() > 0 ? "read from disk" : "compiled";
}

std::unique_ptr<DriverKernel> compile_and_log(DeviceState& device, const ir::Kernel& kernel) {
  const bool logs = flag_setting("HEDDLE_LOG_COMPILES", false);
  KernelCache cache(kernel.name, dump_ir(device, kernel));
  const auto start = std::chrono::steady_clock::now();
  const auto report = [&](const char* outcome) {
    device.kernel_cache.count(cache);
    if (!logs) return;
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    std::string line = fmt::format("heddle: kernel {} on {}: {} in {:.1f} ms", kernel.name,
                                   device.name, outcome, time.count());
    std::ranges::replace_if(line, [](unsigned char c) { return c < ' ' || c == 127; }, ' ');
    std::fputs((line + '\n').c_str(), stderr);  // One call, so that threads' lines do not mix.
  };
  std::unique_ptr<DriverKernel> compiled;
  try {
    compiled = device.naming_faults([&] { return device.driver->compile(kernel, cache); });
  } catch (...) {
    report("failed");
    throw;
  }
  report(origin_of(cache));
  return compiled;
}

}  // namespace

std::unique_ptr<DriverKernel> compile_and_report(DeviceState& device, const ir::Kernel& kernel) {
  try {
    return compile_and_log(device, kernel);
  } catch (const UnsupportedError&) {
    throw;
  } catch (...) {
    ++compilation_failures;
    throw;
  }
}

std::int64_t failed_compilations() { return compilation_failures; }

void dump(const std::string& name, std::string_view content) {
  const auto folder = setting(kDumpSetting);
  if (!folder) return;
  std::error_code ignored;
  std::filesystem::create_directories(*folder, ignored);
  try {
    write_file_atomically(*folder + '/' + name, content);
  } catch (const IoError& error) {
    fail<IoError>("{}: {}; name a writable folder, or unset it", kDumpSetting, error.what());
  }
}

}  // namespace heddle::runtime::cache
