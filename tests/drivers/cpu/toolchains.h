// Runs tests under each instruction set of this processor, with each C compiler installed.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "drivers/cpu/compiler.h"
#include "drivers/cpu/driver.h"
#include "runtime/program.h"
#include "support/files.h"

namespace heddle::test {

/// A device of its own, which has read the settings as they are now.
inline Device open_cpu(const std::string& name) {
  static int serial = 0;
  return runtime::open_device(name + std::to_string(serial++), drivers::cpu_backend().open(0));
}

class OnEachToolchain : public testing::TestWithParam<std::tuple<std::string, std::string>> {
 public:
  static std::string label(const testing::TestParamInfo<ParamType>& info) {
    return std::get<0>(info.param) + "_" + std::get<1>(info.param);
  }

 protected:
  void SetUp() override {
    static std::map<ParamType, Device> opened;
    try {
      const drivers::cpu::Compiler found({});
      if (!opened.contains(GetParam())) opened.emplace(GetParam(), open_cpu("toolchain"));
    } catch (const Error& absent) {
      GTEST_SKIP() << absent.what();
    }
    device_ = opened.at(GetParam());
  }

  const Device& device() const { return *device_; }

 private:
  ScopedVariable compiler_{"HEDDLE_CC", std::get<0>(GetParam())};
  ScopedVariable instruction_set_{"HEDDLE_CPU_ISA", std::get<1>(GetParam())};
  std::optional<Device> device_;
};

}  // namespace heddle::test

#define HEDDLE_ON_EACH_TOOLCHAIN(suite)                                             \
  INSTANTIATE_TEST_SUITE_P(                                                         \
      , suite,                                                                      \
      testing::Combine(testing::Values<std::string>("gcc", "clang"),                \
                       testing::Values<std::string>("portable", "avx2", "avx512")), \
      ::heddle::test::OnEachToolchain::label)
