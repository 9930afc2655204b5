#pragma once

#include "runtime/driver.h"

namespace heddle::drivers {

/// The host's processors, as one device. Work runs on the submitting thread and a pool, and is
/// complete when it has been submitted.
///
/// Opening reads `HEDDLE_NUM_THREADS` and `HEDDLE_CPU_ISA` (portable, avx2 or avx512: no more than
/// the processor has). Compiling reads `HEDDLE_CC`, else `CC`.
runtime::Backend cpu_backend();

}  // namespace heddle::drivers
