#include "drivers/webgpu/api.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <sstream>
#include <utility>

#include "base/fail.h"
#include "base/settings.h"

namespace heddle::drivers::webgpu {
namespace {

// Its structures change from one major version to the next.
constexpr std::uint32_t kMajorVersion = 27;
constexpr const char* kLibrarySetting = "HEDDLE_WGPU_LIBRARY";

void* open_library() {
  const auto open = [](const char* name) { return dlopen(name, RTLD_NOW | RTLD_LOCAL); };
  if (const auto chosen = setting(kLibrarySetting)) {
    if (void* library = open(chosen->c_str())) return library;
    fail<DeviceError>(
        "webgpu: cannot load {:?}, which {} names; name libwgpu_native.so or unset it", *chosen,
        kLibrarySetting);
  }
  for (const char* name : {HEDDLE_WGPU_FOLDER "/libwgpu_native.so", "libwgpu_native.so"}) {
    if (void* library = open(name)) return library;
  }
  fail<DeviceError>("webgpu: libwgpu_native.so was not found; install wgpu-native {}, or set {}",
                    kMajorVersion, kLibrarySetting);
}

std::atomic<const char*> reason_closed = nullptr;

Api load_functions() {
  void* library = open_library();
  const auto resolve = [&]<class Function>(const char* symbol, Function*& function) {
    function = reinterpret_cast<Function*>(dlsym(library, symbol));
    if (function == nullptr)
      fail<DeviceError>("webgpu: the library lacks {}; install wgpu-native {}", symbol,
                        kMajorVersion);
  };
  Api functions{};
#define HEDDLE_RESOLVE(name) resolve("wgpu" #name, functions.name);
  HEDDLE_WGPU_FUNCTIONS(HEDDLE_RESOLVE)
#undef HEDDLE_RESOLVE
  // Some builds do not know their version, and say 0.
  if (const std::uint32_t major = functions.GetVersion() >> 24;
      major != 0 && major != kMajorVersion)
    fail<DeviceError>("webgpu: wgpu-native is version {}; install version {}", major,
                      kMajorVersion);
  // A child has none of the Vulkan driver's threads, and would wait for them for ever.
  pthread_atfork(nullptr, nullptr, [] {
    reason_closed =
        "webgpu: its adapters were listed before a fork, and serve only the parent; start the "
        "child as a new program";
  });
  return functions;
}

struct Refusal {
  WGPUErrorType type;
  std::string message;
};

// wgpu reports an error within the call that caused it. Its own error scopes would mix threads up.
thread_local std::optional<Refusal>* current_refusal = nullptr;

}  // namespace

const Api& api() {
  if (const Api* functions = api_unless_closed()) return *functions;
  throw DeviceError(reason_closed.load());
}

void keep_children_from_exit_handlers() {
#ifdef __GLIBC__
  static const pid_t parent = getpid();
  on_exit(
      [](int status, void*) {
        if (getpid() == parent) return;
        std::cout.flush();
        std::fflush(nullptr);
        _exit(status);
      },
      nullptr);
#endif
}

void close_api() {
  reason_closed = "webgpu: the process is exiting; use the device before `main` returns";
}

const Api* api_unless_closed() {
  static const Api functions = load_functions();
  return reason_closed != nullptr ? nullptr : &functions;
}

std::string text_of(WGPUStringView view) {
  if (view.data == nullptr) return {};
  std::istringstream words(view.length == WGPU_STRLEN ? std::string(view.data)
                                                      : std::string(view.data, view.length));
  std::string line;
  for (std::string word; words >> word;) line += (line.empty() ? "" : " ") + word;
  return line;
}

void checked(std::string_view action, const std::function<void()>& calls) {
  std::optional<Refusal> refusal;
  struct Listening {
    std::optional<Refusal>* outer;
    ~Listening() { current_refusal = outer; }
  };
  const Listening listening{std::exchange(current_refusal, &refusal)};
  calls();
  if (!refusal) return;
  const std::string message = fmt::format("webgpu: cannot {}: {}", action, refusal->message);
  // wgpu-native passes on the Vulkan driver's own refusal as a validation error.
  if (refusal->type == WGPUErrorType_OutOfMemory ||
      refusal->message.find("Not enough memory left") != std::string::npos) {
    throw OutOfMemoryError(message);
  }
  throw DeviceError(message);
}

WGPUUncapturedErrorCallbackInfo error_listener() {
  return {
      .callback = [](const WGPUDevice*, WGPUErrorType type, WGPUStringView message, void*, void*) {
        if (current_refusal != nullptr && !*current_refusal)
          *current_refusal = {type, text_of(message)};
      }};
}

}  // namespace heddle::drivers::webgpu
