#pragma once

#include <heddle/kernel/launch.h>

#include "ir/kernel.h"

namespace heddle::kernel {

/// What a driver for `target` would make of an optimised kernel.
std::string source_text(ir::Kernel kernel, const Target& target, Language language);

}  // namespace heddle::kernel
