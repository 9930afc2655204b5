// The tests of the kernel language and the runtime, for a back end of your own. Link
// heddle::conformance, which is installed from a build that has its tests.
#pragma once

#include <string>

namespace heddle {

/// Runs them on one device, and gives a status for `main` to return: 0 if all passed. The arguments
/// are `main`'s, and may hold GoogleTest's flags. Throws `DeviceError` where the device is absent.
int run_conformance(const std::string& device, int argument_count, char** arguments);

}  // namespace heddle
