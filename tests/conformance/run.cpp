#include <heddle/conformance.h>

#include <gmock/gmock.h>

#include <cstdlib>

#include "support/devices.h"

namespace heddle {

int run_conformance(const std::string& device, int argument_count, char** arguments) {
  const std::string name = Device(device).name();
  setenv("HEDDLE_DEVICE", name.c_str(), 1);
  // The suites also hold tests of Heddle's own parts, whose names end in no device's.
  const std::string label = test::OnEachDevice::label({name, 0});
  GTEST_FLAG_SET(filter, "*/" + label + ":*_" + label);
  testing::InitGoogleMock(&argument_count, arguments);
  const int status = RUN_ALL_TESTS();
  return testing::UnitTest::GetInstance()->successful_test_count() == 0 ? 1 : status;
}

}  // namespace heddle
