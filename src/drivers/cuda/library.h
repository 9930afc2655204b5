#pragma once

#include <dlfcn.h>

#include "base/fail.h"

namespace heddle::drivers::cuda {

/// Sets `function` from a library that stays loaded. Throws `DeviceError` where it has no such
/// symbol; `what` names the library for that message.
template <class Function>
void resolve(void* library, const char* what, const char* symbol, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, symbol));
  if (function == nullptr) {
    fail<DeviceError>("cuda: {} lacks {}; update it to CUDA 12 or later", what, symbol);
  }
}

}  // namespace heddle::drivers::cuda
