#include "drivers/hip/api.h"

#include <unistd.h>

#include <vector>

#include "base/settings.h"
#include "drivers/hip/library.h"
#include "runtime/driver.h"

namespace heddle::drivers::hip {
namespace {

std::string describe(const Api& functions, Result result) {
  const std::string name = functions.error_name(result);
  const std::string text = functions.error_text(result);
  return text == name ? name : fmt::format("{} ({})", text, name);
}

/// One that is there and cannot be loaded, as when it lacks a dependency, is an error.
void* open_if_present(const std::string& path) {
  if (void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)) return library;
  const std::string reason = dlerror();
  const bool searched = path.find('/') == std::string::npos;
  if (searched ? reason.starts_with(path + ": ") : access(path.c_str(), F_OK) != 0) return nullptr;
  fail<DeviceError>("hip: cannot load ROCm: {}; {}", reason, kUntried);
}

Api start(void* library, const std::string& path) {
  Api functions{};
#define HEDDLE_RESOLVE(name, theirs, ...) \
  functions.name = reinterpret_cast<decltype(functions.name)>(find_symbol(library, path, #theirs));
  HEDDLE_HIP_FUNCTIONS(HEDDLE_RESOLVE)
#undef HEDDLE_RESOLVE
  int version = 0;
  Result result = functions.init(0);
  if (result == kSuccess) result = functions.runtime_version(&version);
  if (result != kSuccess) {
    functions.take_last_error();
    fail<DeviceError>("hip: ROCm found no GPU that it can use: {}; {}", describe(functions, result),
                      kUntried);
  }
  functions.major = version / 10'000'000;
  functions.minor = version / 100'000 % 100;
  if (std::pair(functions.major, functions.minor) < std::pair(6, 3)) {
    fail<DeviceError>("hip: {} is of ROCm {}.{}; install {} or later", path, functions.major,
                      functions.minor, kOldestRocm);
  }
  return functions;
}

Api load() {
  std::vector<std::string> folders{"", "/opt/rocm/lib/"};  // The first is the loader's own path.
  if (const auto root = setting("ROCM_PATH")) folders.insert(folders.begin(), *root + "/lib/");
  for (const std::string& folder : folders) {
    for (const int major : {7, 6}) {
      const std::string path = fmt::format("{}libamdhip64.so.{}", folder, major);
      void* library = open_if_present(path);
      if (library == nullptr) continue;
      Api functions = start(library, path);
      functions.hiprtc = fmt::format("{}libhiprtc.so.{}", folder, major);
      return functions;
    }
  }
  fail<DeviceError>("hip: no ROCm found (tried libamdhip64.so.7 and .6; ROCM_PATH names one); {}",
                    kUntried);
}

}  // namespace

const Api& api() {
  // Never destroyed, as handles are freed while the process exits.
  static const Api* const functions = new Api(load());
  return *functions;
}

Result settle(Result result) {
  if (result != kSuccess && result != kNotReady) api().take_last_error();
  return result;
}

void check(Result result, const char* action) {
  if (settle(result) == kSuccess) return;
  const std::string message = fmt::format("hip: cannot {}: {}", action, describe(api(), result));
  if (result == kOutOfMemory) throw OutOfMemoryError(message);
  if (result == kIllegalAddress || result == kLaunchTimeout || result == kAssertion ||
      result == kLaunchFailed)
    throw runtime::Fault(message);
  throw DeviceError(message);
}

ScopedDevice::ScopedDevice(int ordinal) noexcept {
  // Where either call fails, so does the one that needed the device, and that is reported.
  api().current_device(&previous_);
  changed_ = previous_ != ordinal && api().set_device(ordinal) == kSuccess;
}

ScopedDevice::~ScopedDevice() {
  if (changed_) api().set_device(previous_);
}

}  // namespace heddle::drivers::hip
