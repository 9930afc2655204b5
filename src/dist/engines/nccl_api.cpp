#include "dist/engines/nccl_api.h"

#include <dlfcn.h>

#include "base/fail.h"
#include "base/settings.h"

namespace heddle::dist::nccl {
namespace {

Api load() {
  const std::string path = setting("HEDDLE_NCCL_LIBRARY").value_or("libnccl.so.2");
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) {
    fail<DeviceError>(
        "nccl: {}; install it, name it in HEDDLE_NCCL_LIBRARY, or set HEDDLE_DIST_BACKEND=gloo to "
        "go through the host",
        dlerror());
  }
  Api loaded{};
#define HEDDLE_RESOLVE(name, theirs, ...)                                         \
  loaded.name = reinterpret_cast<decltype(loaded.name)>(dlsym(library, #theirs)); \
  if (loaded.name == nullptr)                                                     \
    fail<DeviceError>("nccl: {} lacks {}; update it to 2.14 or later", path, #theirs);
  HEDDLE_NCCL_FUNCTIONS(HEDDLE_RESOLVE)
#undef HEDDLE_RESOLVE
  return loaded;
}

}  // namespace

const Api& api() {
  static const Api loaded = load();
  return loaded;
}

}  // namespace heddle::dist::nccl
