// Each test plants a fault in a kernel, and runs its twin without the fault afterwards.
#pragma once

#include <fmt/format.h>

#include <functional>
#include <regex>

#include "kernel/common.h"

namespace heddle::test {

/// Remembers a line of a kernel: `x[site(i)]` or `barrier(site.here())`.
class Site {
 public:
  template <class T>
  const T& operator()(const T& operand, Location at = {}) {
    at_ = at;
    return operand;
  }
  Location here(Location at = {}) { return at_ = at; }

  std::string line() const { return fmt::format("{}:{}", at_.file, at_.line); }
  std::string thread(int thread, int block = 0) const {
    return fmt::format("{}: thread ({}, 0, 0) of block ({}, 0, 0)", line(), thread, block);
  }

 private:
  Location at_{"not traced", 0};
};

/// The message that `run(true)` throws, less the lines that declare arrays. `run(false)` must then
/// pass.
inline std::string fault_of(const std::function<void(bool planted)>& run) {
  std::string message = "no fault";
  try {
    run(true);
  } catch (const KernelError& error) {
    message = error.what();
  }
  EXPECT_NO_THROW(run(false));
  static const std::regex declared("the (shared|local) array of .*?:[0-9]+");
  return std::regex_replace(message, declared, "a $1 array");
}

/// "element 3 of argument 1 (address 0x...)".
inline std::string element(int index, int argument, const AnyBuffer& buffer) {
  return fmt::format(
      "element {} of argument {} (address {:#x})", index, argument,
      reinterpret_cast<std::intptr_t>(buffer.address()) + index * size_of(buffer.dtype()));
}

/// Matches a fault of that kernel and place, whose problem starts with the formatted text.
template <class... Args>
auto is_fault(std::string_view kernel, std::string_view place, fmt::format_string<Args...> problem,
              Args&&... args) {
  return testing::StartsWith(fmt::format("kernel {}: {} ", kernel, place) +
                             fmt::format(problem, std::forward<Args>(args)...));
}

class OnCheck : public OnEachDevice {
 public:
  static int width() { return device().target().subgroup_size; }

  Site first;
  Site second;
};

class OnHopper : public testing::Test {
 public:
  static Device device() { return Device("check"); }
  static Stream stream() { return device().stream(); }

  Site first;
  Site second;
};

}  // namespace heddle::test

#define HEDDLE_ON_CHECK(suite)                                             \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("check:0", "check:1"), \
                           ::heddle::test::OnEachDevice::label)
