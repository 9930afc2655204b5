#pragma once

#include <dlfcn.h>

#include "base/fail.h"

namespace heddle::drivers::hip {

inline constexpr const char* kOldestRocm = "ROCm 6.3";

/// A library's function. Throws `DeviceError` where it has no such symbol.
inline void* find_symbol(void* library, const std::string& path, const char* symbol) {
  if (void* function = dlsym(library, symbol)) return function;
  fail<DeviceError>("hip: {} lacks {}; install {} or later", path, symbol, kOldestRocm);
}

}  // namespace heddle::drivers::hip
