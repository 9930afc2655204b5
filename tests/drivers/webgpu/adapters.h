// The first adapter, with and without its features. Where there is none, these tests fail.
#pragma once

#include <map>

#include <heddle/kernel.h>

#include "drivers/webgpu/driver.h"
#include "runtime/program.h"
#include "support/errors.h"
#include "support/files.h"

namespace heddle::test {

inline Device webgpu_without(const std::string& hidden) {
  static std::map<std::string, Device> opened;
  if (const auto known = opened.find(hidden); known != opened.end()) return known->second;
  const runtime::Backend backend = drivers::webgpu_backend();
  backend.count();
  const ScopedVariable variable("HEDDLE_WEBGPU_DISABLE", hidden);
  return opened.emplace(hidden, runtime::open_device("webgpu less " + hidden, backend.open(0)))
      .first->second;
}

}  // namespace heddle::test
