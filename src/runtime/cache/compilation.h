// A compilation as the settings show it: `HEDDLE_LOG_COMPILES` and `HEDDLE_DUMP_DIR`.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "runtime/driver.h"

namespace heddle::runtime {
struct DeviceState;
}

namespace heddle::runtime::cache {

/// Has the device's driver compile a prepared kernel, and counts, logs and dumps that.
std::unique_ptr<DriverKernel> compile_and_report(DeviceState& device, const ir::Kernel& kernel);

/// How often that has thrown on this thread, other than for what the device can never run. Such a
/// failure may pass, and tells nothing about the kernel.
std::int64_t failed_compilations();

/// Writes a file to `HEDDLE_DUMP_DIR`, if that is set. Throws `IoError`.
void dump(const std::string& name, std::string_view content);

}  // namespace heddle::runtime::cache
