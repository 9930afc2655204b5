// Runs tests on every device present:
//
//   using Softmax = heddle::test::OnEachDevice;
//   TEST_P(Softmax, SumsToOne) { ... device() ... }
//   HEDDLE_ON_EACH_DEVICE(Softmax);
#pragma once

#include <gtest/gtest.h>

#include <cctype>
#include <cstdlib>
#include <string>
#include <vector>

#include <heddle/runtime.h>

#include "codegen/wgsl.h"

namespace heddle::test {

/// The device that `HEDDLE_DEVICE` names, else every device present.
inline std::vector<Device> devices() {
  const char* chosen = std::getenv("HEDDLE_DEVICE");
  if (chosen != nullptr && *chosen != '\0') return {Device(chosen)};
  std::vector<Device> all;
  for (const BackendReport& report : find_devices()) {
    all.insert(all.end(), report.devices.begin(), report.devices.end());
  }
  return all;
}

inline std::vector<std::string> device_names() {
  std::vector<std::string> names;
  for (const Device& device : devices()) names.push_back(device.name());
  return names;
}

/// The same without `check`, for tests that take too long to interpret.
inline std::vector<std::string> fast_device_names() {
  std::vector<std::string> names = device_names();
  std::erase_if(names, [](const std::string& name) { return name.starts_with("check:"); });
  return names;
}

/// Whether it takes a subnormal f32 for zero, as a WebGPU adapter may.
inline bool flushes_f32(const Device& device) {
  return codegen::wgsl_traits(device.target()).flushes32;
}

class OnEachDevice : public testing::TestWithParam<std::string> {
 public:
  static Device device() { return Device(GetParam()); }
  static Stream stream() { return device().stream(); }

  /// "cuda0" for "cuda:0", as a test's name holds only letters and digits.
  static std::string label(const testing::TestParamInfo<std::string>& info) {
    std::string name = info.param;
    std::erase_if(name, [](unsigned char c) { return std::isalnum(c) == 0; });
    return name;
  }
};

}  // namespace heddle::test

#define HEDDLE_ON_EACH_DEVICE(suite)                                                   \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(::heddle::test::device_names()), \
                           ::heddle::test::OnEachDevice::label)

#define HEDDLE_ON_EACH_FAST_DEVICE(suite)                                                   \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(suite);                                     \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(::heddle::test::fast_device_names()), \
                           ::heddle::test::OnEachDevice::label)
