// The public driver interface, with what only Heddle's own drivers use.
#pragma once

#include <heddle/runtime/driver.h>

#include "ir/kernel.h"

namespace heddle::runtime {

/// `disabled` lists features to hide from schedules, in place of `HEDDLE_DISABLE_FEATURES`.
Device open_device(std::string name, std::unique_ptr<Driver> driver, std::string_view disabled);

/// The back ends of this build, the fastest kind first. The drivers layer defines it.
std::vector<Backend> builtin_drivers();

}  // namespace heddle::runtime
