#include "drivers/cuda/api.h"

#include <sstream>
#include <string>

#include "drivers/cuda/library.h"
#include "runtime/driver.h"

namespace heddle::drivers::cuda {
namespace {

constexpr const char* kAdvice = "run `heddle devices` for details, or pass --device cpu";

std::string describe(const Api& functions, Result result) {
  const char* name = nullptr;
  const char* text = nullptr;
  functions.error_name(result, &name);
  functions.error_text(result, &text);
  if (name == nullptr || text == nullptr) return fmt::format("error {}", result);
  return fmt::format("{} ({})", text, name);
}

Api load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    fail<DeviceError>("cuda: no driver found (tried libcuda.so.1); {}", kAdvice);
  Api functions{};
#define HEDDLE_RESOLVE(name, theirs, suffix, ...) \
  resolve(library, "the NVIDIA driver", #theirs suffix, functions.name);
  HEDDLE_CUDA_FUNCTIONS(HEDDLE_RESOLVE)
#undef HEDDLE_RESOLVE
  functions.add_edges =
      reinterpret_cast<decltype(Api::add_edges)>(dlsym(library, "cuGraphAddDependencies_v2"));
  if (const Result result = functions.init(0); result != kSuccess) {
    fail<DeviceError>("cuda: the driver did not start: {}; {}", describe(functions, result),
                      kAdvice);
  }
  functions.driver_version(&functions.version);
  return functions;
}

}  // namespace

const Api& api() {
  static const Api functions = load();
  return functions;
}

void check(Result result, const char* action, const char* log) {
  if (result == kSuccess) return;
  std::string message = fmt::format("cuda: cannot {}: {}", action, describe(api(), result));
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) message += "; " + line;
  if (result == kOutOfMemory) throw OutOfMemoryError(message);
  for (const Result fault :
       {kIllegalAddress, kLaunchTimeout, kAssertion, kStackError, kIllegalInstruction,
        kMisalignedAddress, kInvalidAddressSpace, kInvalidProgramCounter, kLaunchFailed}) {
    if (result == fault) throw runtime::Fault(message);
  }
  throw DeviceError(message);
}

ScopedContext::ScopedContext(ContextHandle context) noexcept {
  // Where either call fails, so does the one that needed the context, and that is reported.
  ContextHandle current = nullptr;
  api().current_context(&current);
  pushed_ = current != context && api().push_context(context) == kSuccess;
}

ScopedContext::~ScopedContext() {
  ContextHandle popped = nullptr;
  if (pushed_) api().pop_context(&popped);
}

}  // namespace heddle::drivers::cuda
